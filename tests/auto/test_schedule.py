from foldwise.auto.schedule import ScheduleItem, order_items


def order_names(items, member_weights=(), remaining_seconds=50):
    return [item.name for item in order_items(items, list(member_weights), remaining_seconds, 60, 2)]


def test_order_items_with_equal_gains_starts_faster_model_first():
    items = [ScheduleItem("slow", "boost", 1, 10), ScheduleItem("fast", "boost", 1, 2)]
    assert order_names(items) == ["fast", "slow"]


def test_order_items_favors_family_with_blend_weight():
    items = [ScheduleItem("trees", "lightgbm", 1.2, 5), ScheduleItem("kernel", "gaussian_process", 1, 5)]
    assert order_names(items) == ["trees", "kernel"]
    assert order_names(items, [("boost", 0.2), ("kernel_svm", 0.8)]) == ["kernel", "trees"]


def test_order_items_starts_long_model_early_only_if_better_ones_leave_time():
    slow, fast = ScheduleItem("slow", "boost", 1, 10), [ScheduleItem(f"fast{n}", "boost", 1, 4) for n in range(5)]
    assert order_names([*fast[:2], slow], remaining_seconds=12)[0] == "slow"
    assert order_names([*fast, slow], remaining_seconds=12)[-1] == "slow"


def test_order_items_before_reference_model_has_finished_puts_boosters_last():
    items = [ScheduleItem("trees", "boost", 9, 1), ScheduleItem("kernel", "gaussian_process", 1, 20)]
    assert [item.name for item in order_items(items, [], 50, 60, 2, defers_boosters=True)] == ["kernel", "trees"]

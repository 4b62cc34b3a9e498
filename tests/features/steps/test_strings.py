from step_helpers import apply_text_step


def test_string_parts_on_delimited_values_omits_constant_fields():
    cabins = [f"{deck}/{number}/P" for deck in "AB" for number in range(5, 30)]
    outputs = apply_text_step("string_parts", cabins, columns=["t"])
    assert outputs["t_part_1"].unique().sort().to_list() == ["A", "B"]
    assert outputs["t_part_2"][:2].to_list() == [5.0, 6.0]
    assert "t_part_3" not in outputs

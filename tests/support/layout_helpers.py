"""Small simulated competitions in the layouts of published ones with several tables."""

import numpy as np
import pandas as pd
from helpers import Project

from foldwise.scaffold.workspace_writer import create_workspace


class Simulator:
    """Draws columns from one seeded generator."""

    def __init__(self):
        self._rng = np.random.default_rng(0)

    def draw(self, values, row_count):
        return self._rng.choice(np.asarray(values), row_count)

    def draw_numbers(self, row_count):
        return self._rng.normal(size=row_count).round(3)

    def draw_dates(self, row_count, start="2017-01-01", day_count=300):
        return pd.Timestamp(start) + pd.to_timedelta(self.draw(range(day_count), row_count), "D")

    def draw_hashes(self, row_count, prefix=""):
        return np.array([f"{prefix}{value:x}z" for value in self._rng.integers(1 << 40, size=row_count)])

    def shuffle(self, values):
        return self._rng.permutation(values)

    def split_main_table(self, columns, target="target", names=("train", "test"), test_row_count=100):
        """Return the files of a main table of `columns`, whose first is the id, with a random binary `target`."""
        frame = pd.DataFrame(columns)
        train, test = frame[:-test_row_count], frame[-test_row_count:]
        train = train.assign(**{target: self.draw([0, 1], len(train))})
        return {names[0]: train, names[1]: test, "sample_submission": test.iloc[:, :1].assign(**{target: 0.5})}


def simulate_home_credit(sim):
    ids, bureau_ids, previous_ids = (
        sim.shuffle(np.arange(400)) + 100_002,
        np.arange(900) + 5_000_000,
        np.arange(700) + 10**6,
    )
    main = {"SK_ID_CURR": ids, "NAME_CONTRACT_TYPE": sim.draw(["Cash", "Revolving"], 400)}
    main |= {"AMT_CREDIT": sim.draw(range(100), 400) * 4500, "DAYS_BIRTH": -sim.draw(range(7000, 20_000), 400)}
    previous = pd.DataFrame({"SK_ID_PREV": sim.shuffle(previous_ids), "SK_ID_CURR": sim.draw(ids, 700)})
    return sim.split_main_table(main, "TARGET", ("application_train", "application_test")) | {
        "bureau": {
            "SK_ID_CURR": sim.draw(ids, 900),
            "SK_ID_BUREAU": bureau_ids,
            "DAYS_CREDIT": -sim.draw(range(2900), 900),
            "CREDIT_DAY_OVERDUE": sim.draw([0, 0, 5], 900),
            "DAYS_CREDIT_ENDDATE": sim.draw(range(-2000, 1000), 900),
        },
        "bureau_balance": {"SK_ID_BUREAU": sim.draw(bureau_ids, 3000), "MONTHS_BALANCE": -sim.draw(range(96), 3000)},
        "previous_application": previous.assign(
            NAME_CONTRACT_TYPE=sim.draw(["Cash", "Revolving"], 700),
            AMT_CREDIT=sim.draw(range(100), 700) * 4500,
            DAYS_DECISION=-sim.draw(range(1, 2900), 700),
        ),
        "POS_CASH_balance": previous.iloc[sim.draw(range(700), 2000)].assign(
            MONTHS_BALANCE=-sim.draw(range(1, 96), 2000)
        ),
        "columns_description": {"Unnamed: 0": range(1, 30), "Row": sim.draw_hashes(29)},
    }


def simulate_elo(sim):
    cards, merchants = sim.draw_hashes(400, "C_ID_"), sim.draw_hashes(200, "M_ID_")
    months = sim.draw(["2015-03", "2016-01", "2016-06", "2016-11"], 400)

    def simulate_transactions(start):
        columns = {"card_id": sim.draw(cards, 2000), "city_id": sim.draw(range(1, 60), 2000)}
        return columns | {"merchant_id": sim.draw(merchants, 2000), "purchase_date": sim.draw_dates(2000, start)}

    return sim.split_main_table(
        {"card_id": cards, "first_active_month": months, "feature_1": sim.draw(range(5), 400)}
    ) | {
        "historical_transactions": simulate_transactions("2017-01-01"),
        "new_merchant_transactions": simulate_transactions("2018-01-01"),
        "merchants": {"merchant_id": [*merchants, merchants[0]], "city_id": sim.draw(range(1, 60), 201)},
    }


def simulate_instacart(sim):
    main = {"id": range(400), "user_id": np.repeat(np.arange(1, 101), 4), "product_id": sim.draw(range(1, 61), 400)}
    orders = pd.DataFrame({"order_id": sim.shuffle(np.arange(1, 501)), "user_id": np.repeat(np.arange(1, 101), 5)})
    orders["order_number"] = np.tile(np.arange(1, 6), 100)

    def simulate_baskets(query):
        return {"order_id": sim.draw(orders.query(query)["order_id"], 1500), "product_id": sim.draw(range(1, 61), 1500)}

    return sim.split_main_table(main) | {
        "orders": orders,
        "order_products__prior": simulate_baskets("order_number < 5") | {"reordered": sim.draw([0, 1], 1500)},
        "order_products__train": simulate_baskets("order_number == 5 and user_id <= 75"),
        "products": {"product_id": range(1, 61), "aisle_id": sim.draw(range(1, 13), 60)},
        "aisles": {"aisle_id": range(1, 13), "aisle": sim.draw_hashes(12)},
    }


def simulate_ieee_fraud(sim):
    ids = np.arange(400) + 2_987_000
    main = {"TransactionID": ids, "TransactionAmt": sim.draw_numbers(400)}

    def simulate_identity(keys, separator):
        columns = {f"id{separator}0{n}": sim.draw(["Found", "NotFound", "New"], len(keys)) for n in range(1, 5)}
        return {"TransactionID": keys} | columns

    files = sim.split_main_table(main, "isFraud", ("train_transaction", "test_transaction"))
    return files | {
        "train_identity": simulate_identity(ids[:300:3], "_"),
        "test_identity": simulate_identity(ids[300::3], "-"),
    }


def simulate_amex(sim):
    customers = sim.draw_hashes(400)
    data = pd.DataFrame(
        {"customer_ID": np.repeat(customers, 4), "S_2": sim.draw_dates(1600), "P_2": sim.draw_numbers(1600)}
    )
    return {
        "train_data": data[:1200],
        "test_data": data[1200:],
        "train_labels": {"customer_ID": customers[:300], "target": sim.draw([0, 1], 300)},
        "sample_submission": {"customer_ID": customers[300:], "prediction": 0.5},
    }


def simulate_sensor_series(sim):
    def simulate_series(series_count):
        ids, steps = np.repeat(np.arange(series_count), 5), np.tile(np.arange(5), series_count)
        return {"series_id": ids, "step": steps, "velocity": sim.draw_numbers(len(ids))}

    return {
        "X_train": simulate_series(200),
        "X_test": simulate_series(100),
        "y_train": {"series_id": range(200), "surface": sim.draw(["wood", "tile"], 200)},
        "sample_submission": {"series_id": range(100), "surface": "wood"},
    }


def simulate_airbnb(sim):
    users = sim.draw_hashes(400)
    main = {"id": users, "gender": sim.draw(["MALE", "FEMALE"], 400), "age": sim.draw(range(18, 60), 400)}
    files = sim.split_main_table(main, "country_destination", ("train_users_2", "test_users"))
    return files | {
        "sessions": {"user_id": sim.draw(users[200:], 2000), "action": sim.draw(["search", "show"], 2000)},
        "countries": {"country_destination": [0, 1], "distance_km": [5.5, 7.5]},
        "age_gender_bkts": {"age_bucket": np.repeat(["0-4", "5-9"], 2), "gender": ["male", "female"] * 2, "year": 2015},
    }


def simulate_favorita(sim):
    days = pd.date_range("2017-01-01", periods=60)
    frame = pd.MultiIndex.from_product([days, [1, 2, 3], [96995, 99197]], names=["date", "store_nbr", "item_nbr"])
    frame = frame.to_frame(index=False).rename_axis("id").reset_index()
    return {
        "train": frame[:300].assign(unit_sales=sim.draw_numbers(300) + 9),
        "test": frame[300:],
        "sample_submission": frame[300:][["id"]].assign(unit_sales=0),
        "stores": {"store_nbr": [1, 2, 3], "city": ["Quito", "Quito", "Loja"], "cluster": [3, 1, 2]},
        "items": {"item_nbr": [96995, 99197, 103501], "family": list("ABB"), "perishable": [0, 1, 0]},
        "oil": {"date": days[days.day_of_week < 5], "dcoilwtico": sim.draw_numbers(43)},
        "holidays_events": {"date": days[[0, 9, 9, 30, 55, 55]], "locale_name": ["Quito", "Loja", "Ecuador"] * 2},
        "transactions": frame[:300:2][["date", "store_nbr"]].assign(transactions=sim.draw(range(900), 150)),
    }


def simulate_kkbox(sim):
    users = sim.draw_hashes(400)
    files = sim.split_main_table({"msno": users}, "is_churn")

    def simulate_transactions(start):
        dates = sim.draw_dates(900, start, 30)
        columns = {"transaction_date": dates, "membership_expire_date": dates + pd.Timedelta(days=30)}
        return {"msno": sim.draw(users, 900)} | {name: values.strftime("%Y%m%d") for name, values in columns.items()}

    return {
        "train": files["train"],
        "train_v2": files["train"],
        "sample_submission_zero": files["sample_submission"],
        "members_v3": {"msno": users[50:], "city": sim.draw(range(20), 350), "registered": sim.draw_dates(350)},
        "transactions": simulate_transactions("2017-01-01"),
        "transactions_v2": simulate_transactions("2017-03-01"),
    }


def simulate_red_hat(sim):
    people = np.array([f"ppl_{number}" for number in range(120)])

    def simulate_traits(row_count):
        traits = {f"char_{n}": sim.draw(["type 1", "type 2", "type 3"], row_count) for n in range(1, 6)}
        return {"date": sim.draw_dates(row_count)} | traits

    main = {"activity_id": sim.draw_hashes(400), "people_id": np.sort(sim.draw(people, 400))} | simulate_traits(400)
    return sim.split_main_table(main, "outcome", ("act_train", "act_test")) | {
        "people": {"people_id": people} | simulate_traits(120)
    }


def simulate_parts(sim):
    tubes, parts = [f"TA-{n}" for n in range(400)], [f"C-{n}" for n in range(60)]
    counts, bill = sim.draw(range(4), 400), {"tube_id": tubes}
    for slot in (1, 2, 3):
        bill[f"part_id_{slot}"] = np.where(counts >= slot, sim.draw(parts, 400), "NA")
        bill[f"quantity_{slot}"] = np.where(counts >= slot, sim.draw(["1", "2"], 400), "NA")
    forms = [f"EF-{n}" for n in range(5)]
    return sim.split_main_table({"id": range(400), "tube_id": tubes, "quantity": sim.draw([1, 2, 5], 400)}) | {
        "bill": bill,
        "tube": {"tube_id": tubes, "end_a": sim.draw(forms, 400), "end_x": sim.draw(forms, 400)},
        "end_form": {"end_form_id": forms, "forming": sim.draw(["Yes", "No"], 5)},
        "comp_nut": {"part_id": parts[:20], "weight": sim.draw_numbers(20), "thread": sim.draw_numbers(20)},
        "comp_tee": {"part_id": parts[20:40], "weight": sim.draw_numbers(20)},
        "comp_other": {"part_id": parts[40:], "weight": sim.draw_numbers(20)},
    }


def simulate_ashrae(sim):
    hours = pd.date_range("2016-01-01", periods=50, freq="h")
    frame = pd.MultiIndex.from_product([hours, range(8)], names=["timestamp", "building_id"]).to_frame(index=False)
    weather = pd.MultiIndex.from_product([hours, range(3)], names=["timestamp", "site_id"]).to_frame(index=False)
    weather["air_temperature"] = sim.draw_numbers(150)
    return sim.split_main_table({"row_id": range(400), **frame}, test_row_count=80) | {
        "building_metadata": {"site_id": np.arange(8) % 3, "building_id": range(8), "floors": sim.draw(range(9), 8)},
        "weather_train": weather[:120],
        "weather_test": weather[120:],
    }


def simulate_numbered_rows(sim):
    """Every table numbers its own rows from 1, and calls that column `id`."""
    main = {"id": range(1, 401), "store_id": sim.draw(range(1, 21), 400), "customer_id": sim.draw(range(1, 151), 400)}
    main |= {
        "rooms": sim.draw(range(1, 9), 400),
        "ordered": sim.draw_dates(400),
        "born": sim.draw_dates(400, "1970-01-01"),
    }
    return sim.split_main_table(main) | {
        "stores": {"id": range(1, 21), "size": sim.draw_numbers(20)},
        "calls": {"id": range(1, 901), "customer_id": sim.draw(range(1, 151), 900), "called": sim.draw_dates(900)},
        "claims": {"customer": sim.draw(range(1, 151), 500), "days_before": sim.draw(range(-5, 300), 500)},
        "legend": {"code": range(1, 9), "meaning": sim.draw_hashes(8)},
        "glossary": {"id": range(1, 31), "term": sim.draw_hashes(30)},
    }


def write_layout(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, columns in files.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)
    return directory


def run_init(directory, files, **overrides):
    """Write `files` under `directory`, and return the summary and the competition of a new workspace for them."""
    summary = create_workspace(directory / "work", write_layout(directory / "data", files), overrides)
    return summary, Project(directory / "work").create_builder().competition

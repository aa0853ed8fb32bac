"""Write a seeded synthetic bank: its payments, its customers, and labels that change.

Customers pay their favourite shops and a few friends. Each label file has a row for every active
customer at the start of each month:

    churn     1 in the first month of permanent inactivity. Payment rate and amounts decay before it.
    spending  The sum of the customer's payments in this month.
    contagion 1 for a default, which is likely if a friend's payments bounced in the previous month.
    noise     A random label, independent of the history. After a 1 the customer is inactive.

A stolen card makes a few quick payments to unusual shops, and those have `fraud` 1.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from signn_sj.utils.array_types import Array

_CHANNELS = np.array(["card", "web", "app"])
_FRIEND_COUNT = 4
_FAVOURITE_COUNT = 8


class Bank(NamedTuple):
    payments: pd.DataFrame
    customers: pd.DataFrame
    churn: pd.DataFrame
    spending: pd.DataFrame
    contagion: pd.DataFrame
    noise: pd.DataFrame


class _Customers(NamedTuple):
    rate: Array  # Payments per month.
    log_amount: Array  # The mean of the logarithm of the amounts.
    channel: Array
    is_basic: Array
    churn_month: Array  # The first month without payments, after two months of decay.
    dropout_month: Array  # The first month without payments and without prior decay.
    friends: Array  # [customer_count, _FRIEND_COUNT]
    is_delinquent: Array  # [customer_count, month_count]


def generate_tables(
    customer_count: int = 4000, month_count: int = 14, seed: int = 0, spread: float = 0.6
) -> Bank:
    """`spread` is the standard deviation of `log_amount` across customers."""
    rng = np.random.default_rng(seed)
    profiles = _sample_customers(rng, customer_count, month_count, spread)
    shop_count = max(customer_count // 10, 10)
    legitimate = _sample_payments(rng, profiles, shop_count, month_count)
    frauds = _sample_frauds(rng, profiles, legitimate, shop_count)
    payments = pd.concat([legitimate, frauds]).query("month < @month_count")
    payments = payments.sort_values("month", ignore_index=True)
    month_starts = pd.date_range("2024-01-01", periods=month_count + 1, freq="MS")
    seconds = np.interp(
        payments["month"], range(month_count + 1), month_starts.as_unit("s").astype(int)
    )
    amounts = np.exp(payments["log_amount"]).round(2)
    table = pd.DataFrame(
        {
            "payment_id": 100_000 + payments.index,
            "payer": "c" + payments["payer"].astype(str),
            "payee": np.where(payments["is_shop"], "s", "c") + payments["payee"].astype(str),
            "time": pd.to_datetime(seconds.astype(int), unit="s"),
            "amount": amounts.mask(rng.random(len(payments)) < 0.01),
            "channel": np.where(payments["is_shop"], _CHANNELS[payments["channel"]], "transfer"),
            "status": np.where(payments["bounces"], "bounced", "paid"),
            "fraud": payments["fraud"],
        }
    )
    customer_table = pd.DataFrame(
        {
            "customer": [f"c{i}" for i in range(customer_count)],
            "plan": np.where(profiles.is_basic, "basic", "premium"),
            "income": np.exp(profiles.log_amount + rng.normal(4, 0.7, customer_count)).round(),
        }
    )
    return Bank(table, customer_table, *_create_labels(rng, profiles, payments, month_starts))


def _sample_customers(
    rng: np.random.Generator, count: int, month_count: int, spread: float
) -> _Customers:
    is_basic = rng.random(count) < 0.6
    return _Customers(
        rate=rng.lognormal(1.8, 0.7, count),
        log_amount=rng.normal(3.3, spread, count),
        channel=rng.choice(3, count, p=[0.6, 0.15, 0.25]),
        is_basic=is_basic,
        churn_month=2 + rng.geometric(np.where(is_basic, 0.025, 0.012)),
        dropout_month=2 + rng.geometric(0.02, count),
        friends=(np.arange(count)[:, None] + rng.integers(1, count, (count, _FRIEND_COUNT)))
        % count,
        is_delinquent=rng.random((count, month_count)) < 0.03,
    )


def _sample_payments(
    rng: np.random.Generator, profiles: _Customers, shop_count: int, month_count: int
) -> pd.DataFrame:
    months_until_churn = profiles.churn_month[:, None] - np.arange(month_count)
    decay = np.select([months_until_churn == 2, months_until_churn == 1], [0.65, 0.4], 1.0)
    is_before_dropout = np.arange(month_count) < profiles.dropout_month[:, None]
    is_active = (months_until_churn > 0) & is_before_dropout
    rate_noise = rng.lognormal(0, 0.2, months_until_churn.shape)
    counts = rng.poisson(profiles.rate[:, None] * decay * rate_noise * is_active)
    payer, month = np.divmod(np.arange(counts.size).repeat(counts.ravel()), month_count)
    count = len(payer)
    favourites = (shop_count * rng.random((len(counts), _FAVOURITE_COUNT)) ** 2).astype(int)
    shop = np.where(
        rng.random(count) < 0.85,
        favourites[payer, rng.integers(_FAVOURITE_COUNT, size=count)],
        rng.integers(shop_count, size=count),
    )
    is_shop = rng.random(count) < 0.8
    has_usual_channel = rng.random(count) < 0.7
    columns = {
        "payer": payer,
        "payee": np.where(
            is_shop, shop, profiles.friends[payer, rng.integers(_FRIEND_COUNT, size=count)]
        ),
        "is_shop": is_shop,
        "month": month + rng.random(count),
        "log_amount": rng.normal(profiles.log_amount[payer] + np.log(decay[payer, month]) / 2, 0.8),
        "channel": np.where(
            has_usual_channel, profiles.channel[payer], rng.integers(3, size=count)
        ),
        "bounces": rng.random(count) < np.where(profiles.is_delinquent[payer, month], 0.6, 0.005),
    }
    return pd.DataFrame(columns).assign(fraud=0)


def _sample_frauds(
    rng: np.random.Generator, profiles: _Customers, legitimate: pd.DataFrame, shop_count: int
) -> pd.DataFrame:
    compromised = legitimate[rng.random(len(legitimate)) < 0.005]
    frauds = compromised.loc[compromised.index.repeat(rng.integers(1, 6, len(compromised)))]
    count = len(frauds)
    return frauds.assign(
        payee=rng.integers(shop_count, size=count),
        is_shop=True,
        month=frauds["month"] + 0.1 + rng.exponential(0.01, count),
        log_amount=rng.normal(profiles.log_amount[frauds["payer"]] + 1, 0.9),
        channel=np.where(rng.random(count) < 0.7, 1, rng.integers(3, size=count)),
        fraud=1,
    )


def _create_labels(
    rng: np.random.Generator,
    profiles: _Customers,
    payments: pd.DataFrame,
    month_starts: pd.DatetimeIndex,
) -> list[pd.DataFrame]:
    month_count = len(month_starts) - 1
    last_month = np.minimum(profiles.churn_month, profiles.dropout_month)
    is_labelled = (np.arange(month_count) >= 3) & (np.arange(month_count) <= last_month[:, None])
    customer, month = is_labelled.nonzero()
    spent = np.zeros(is_labelled.shape)
    np.add.at(
        spent, (payments["payer"], payments["month"].astype(int)), np.exp(payments["log_amount"])
    )
    friends = profiles.friends[customer]
    has_delinquent_friend = profiles.is_delinquent[friends, month[:, None] - 1].any(1)
    default_probability = np.where(has_delinquent_friend, 0.6, 0.01)
    labels = {
        "churned": (profiles.churn_month[customer] == month).astype(int),
        "spending": spent[customer, month].round(2),
        "defaults": (rng.random(len(customer)) < default_probability).astype(int),
        "noise": (profiles.dropout_month[customer] == month).astype(int),
    }
    keys = pd.DataFrame(
        {"customer": "c" + pd.Series(customer).astype(str), "date": month_starts[month]}
    )
    return [keys.assign(**{name: values}) for name, values in labels.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--customers", type=int, default=4000)
    parser.add_argument("--months", type=int, default=14)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in generate_tables(args.customers, args.months, args.seed)._asdict().items():
        table.to_csv(args.output_directory / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()

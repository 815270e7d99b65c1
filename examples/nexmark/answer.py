"""Answers the queries in SQLite: answer.py EVENTS SIDE, each a file of records. Prints each query's rows as JSON."""

import json
import sqlite3
import sys
from pathlib import Path

TABLES = """
create table person as select value ->> '$.Person.id' id, value ->> '$.Person.name' name, value ->> '$.Person.city' city,
    value ->> '$.Person.state' state, time from event where value -> 'Person' is not null;
create table auction as select value ->> '$.Auction.id' id, value ->> '$.Auction.seller' seller,
    value ->> '$.Auction.category' category, time from event where value -> 'Auction' is not null;
create table bid as select value ->> '$.Bid.auction' auction, value ->> '$.Bid.bidder' bidder,
    value ->> '$.Bid.price' price, time from event where value -> 'Bid' is not null;
"""

QUERIES = {
    "q3": """
        select name, city, state, auction.id from auction join person on seller = person.id
        where category = 10 and state in ('or', 'id', 'ca')""",
    "q5": """
        with hop(back) as (values (0), (1), (2), (3), (4)),
        counts as (select (time / 2000 - back) * 2000 start, auction, count(*) bids from bid, hop group by 1, 2)
        select * from counts where (start, bids) in (select start, max(bids) from counts group by start)""",
    "q7": """
        select auction, price, bidder, time from bid
        where (time / 10000, price) in (select time / 10000, max(price) from bid group by 1)""",
    "q8": """
        select distinct person.id, name, person.time / 10000 * 10000 from person join auction
        on seller = person.id and auction.time / 10000 = person.time / 10000""",
    "q11": """
        with gaps as (select bidder, time, time - lag(time) over (partition by bidder order by time) gap from bid),
        sessions as (select *, total(gap >= 10000) over (partition by bidder order by time) session from gaps)
        select bidder, count(*), min(time), max(time) + 10000 from sessions group by bidder, session""",
    "q13": """
        select auction, bidder, price, bid.time, value ->> '$' from bid join side on key = auction % 10000""",
}


def main() -> None:
    database = sqlite3.connect(":memory:")
    for table, path in zip(["event", "side"], sys.argv[1:], strict=True):
        records = map(json.loads, Path(path).read_text().splitlines())
        database.execute(f"create table {table} (key integer, value text, time integer)")
        rows = ((record.get("key"), record.get("value"), record.get("timestamp")) for record in records)
        database.executemany(f"insert into {table} values (?, ?, ?)", rows)
    database.executescript(TABLES)
    print(json.dumps({name: database.execute(query).fetchall() for name, query in QUERIES.items()}))


if __name__ == "__main__":
    main()

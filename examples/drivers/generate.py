"""Two weeks of trips by 60 drivers, stamped in UTC. New York's clocks go forward on the ninth day."""

from datetime import UTC, datetime
from random import Random

from common import DAY, HOUR, START, Files, Row, money, numbered, within

CITIES = [("New York", 0.25), ("Boston", 0.2), ("Philadelphia", 0.2), ("Washington", 0.15)]


def generate(random: Random) -> Files:
    def trip(driver: str, city: int, ts: datetime) -> Row:
        km = round(random.lognormvariate(1.5, 0.6), 1)
        stops = [
            dict(lat=random.uniform(39, 42), lon=random.uniform(-77, -71)) for _ in range(random.choice([2, 2, 3]))
        ]
        extras = {extra: money(random, 3) for extra in ("tip", "toll") if random.random() < 0.4}
        return dict(
            status="cancelled" if random.random() < 0.1 else "completed",
            driver=dict(id=driver, rating=random.choice([None, 3, 4, 5, 5])),
            route=dict(city_id=city, km=km, stops=stops),
            fare=dict(base=money(random, 3 + 2 * km), extras=extras),
            ts=ts.replace(tzinfo=UTC),
        )

    trips = []
    for driver in range(60):
        # The table of cities lacks the last one.
        home = random.randint(1, len(CITIES) + 1)
        for _ in range(random.randrange(5, 150)):
            city = home if random.random() < 0.8 else random.randint(1, len(CITIES))
            trips.append(trip(f"driver{driver}", city, START + within(random, 14 * DAY)))
    trips += [trip("hourly", 1, START + hour * HOUR) | {"status": "completed"} for hour in range(21 * 24)]
    cities = [dict(name=name, commission=commission) for name, commission in CITIES]
    return {"trips.jsonl": numbered("trip_id", trips), "cities.csv": numbered("city_id", cities)}

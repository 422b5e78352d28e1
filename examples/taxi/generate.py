"""A week of taxi trips with rush hours, gaps, a busy station, and a few fares whose decimal point has slipped."""

from random import Random

from common import DAY, HOUR, SECOND, START, Files, Row, numbered, within

DEMAND = [3, 2, 1, 1, 1, 2, 4, 7, 9, 7, 5, 5, 6, 5, 5, 6, 7, 9, 12, 9, 7, 6, 5, 4]
GRAND_CENTRAL = (40.7527, -73.9772)


def generate(random: Random) -> Files:
    def unless_lost(share: float, **fields: float) -> Row:
        return dict.fromkeys(fields) if random.random() < share else fields

    trips = []
    for number, hour in enumerate(random.choices(range(24), DEMAND, k=20_000), 1):
        pickup = START + random.randrange(7) * DAY + hour * HOUR + within(random, HOUR)
        km, speed = round(1 + random.lognormvariate(1, 0.6), 2), random.uniform(0.8, 1.2) * (40 - 2 * DEMAND[hour])
        spread = 0.0003 if random.random() < 0.1 else 0.02
        lat, lon = (round(random.gauss(degrees, spread), 5) for degrees in GRAND_CENTRAL)
        fare = km * random.uniform(2.5, 3.5)
        trips.append(
            dict(pickup_at=pickup, dropoff_at=pickup + round(3600 * km / speed) * SECOND)
            | unless_lost(0.02, lat=lat, lon=lon)
            | unless_lost(0.05, passengers=random.randint(1, 4))
            | dict(km=km, fare=round(fare * (100 if number % 1000 == 0 else 1), 2))
            | unless_lost(0.3, tip=round(fare * random.uniform(0, 0.25), 2))
        )
    return {"trips.csv": numbered("trip_id", trips)}

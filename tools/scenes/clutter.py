"""What makes a furnished room look lived in: things on its surfaces, walls and floor, and people."""

import numpy as np

from .procedural.shapes import around
from .room import Room
from .thing import Thing

# The roles that lie about in each sort of room, with their weights.
SMALL_THINGS = {
    "home": {
        "ornament": 5,
        "stationery": 2,
        "book": 2,
        "vase": 2,
        "small_plant": 2,
        "cup": 2,
        "bottle": 2,
        "bowl": 1,
        "grocery": 2,
        "laptop": 0.5,
        "basket": 0.5,
    },
    "kitchen": {
        "grocery": 7,
        "kitchenware": 3,
        "cup": 4,
        "bottle": 4,
        "bowl": 3,
        "vase": 0.7,
        "small_plant": 0.5,
        "towel": 0.3,
        "basket": 0.4,
    },
    "office": {
        "stationery": 6,
        "book": 3,
        "cup": 2,
        "bottle": 2,
        "grocery": 2,
        "laptop": 1,
        "ornament": 1,
        "small_plant": 0.5,
        "box": 0.7,
    },
    "bathroom": {
        "bottle": 7,
        "cup": 2,
        "toiletry": 1,
        "towel": 2,
        "grocery": 0.7,
        "vase": 0.5,
        "basket": 0.5,
    },
    "store": {
        "box": 6,
        "grocery": 4,
        "bottle": 3,
        "basket": 2,
        "kitchenware": 2,
        "ornament": 2,
        "towel": 1,
        "bag": 1,
    },
}

# The larger things that stand square on furniture of each class or role, with their chances.
EQUIPMENT = {
    "desk": {"monitor": 0.7, "keyboard": 0.7, "laptop": 0.35, "table_lamp": 0.4, "printer": 0.3},
    "counter": {"microwave": 0.45, "kitchenware": 0.8},
    "night_stand": {"table_lamp": 0.7},
    "dresser": {"television": 0.3, "table_lamp": 0.3},
    "cabinet": {"television": 0.45, "printer": 0.25, "table_lamp": 0.2},
    "wardrobe": {"box": 0.4, "basket": 0.2},
    "refrigerator": {"box": 0.2, "grocery": 0.5},
    "stove": {"kitchenware": 0.4},
}
# How many things of each role hang on a room's walls, on average.
HANGINGS = {"wall_television": 0.2, "wall_shelves": 0.6, "picture": 4.5, "wall_thing": 0.7}
BATHROOM_HANGINGS = {"wall_shelves": 0.4, "wall_unit": 0.4, "picture": 1}
TABLE_TOPS = ("table", "coffee_table", "desk", "counter")
FLOOR_THINGS = ("floor_thing", "floor_thing", "box", "box", "bag", "bag", "basket", "garbage_bin", "stool")


def add_clutter(room: Room, sort: str) -> None:
    furniture = list(room.things)
    _add_people(room, furniture)
    for host in furniture:
        role = host.model.role or host.model.label
        if sort != "bathroom":
            _equip(room, host, EQUIPMENT.get(role, {}))
        if role in TABLE_TOPS:
            _still_life(room, host, sort if room.style.chance(0.7) or sort == "bathroom" else "kitchen")
        if role in (*TABLE_TOPS, "dresser", "night_stand", "cabinet", "bathtub"):
            for _ in range(room.rng.integers(2 + int(5 * host.size[1]))):
                room.on_top(
                    _small_thing(room, sort), host, _above(room, host), room.rng.uniform(-np.pi, np.pi)
                )
        elif role in ("bookshelf", "shelves"):
            _fill_shelves(room, host, sort)
        elif role in ("bed", "sofa", "armchair"):
            _add_pillows(room, host)
    _hang(room, sort)
    for _ in range(room.rng.poisson(0.25 * room.size[:2].prod()) if sort != "bathroom" else 0):
        place = room.on_wall if room.style.chance(0.5) else room.anywhere
        place(room.draw(room.style.choice(FLOOR_THINGS)))


def _small_thing(room: Room, sort: str) -> Thing | None:
    roles, weights = zip(*SMALL_THINGS[sort].items(), strict=True)
    return room.draw(roles[room.rng.choice(len(roles), p=np.divide(weights, sum(weights)))])


def _above(room: Room, host: Thing, margin: float = 0.1) -> np.ndarray:
    """A random point just over `host`, which is at least `margin` of its size from the edges."""
    x, y = room.rng.uniform(margin - 0.5, 0.5 - margin, 2) * host.size[:2]
    return host.point(x, y, host.size[2] + 0.01)


def _equip(room: Room, host: Thing, chances: dict[str, float]) -> None:
    for role, chance in chances.items():
        if not (room.style.chance(chance) and (thing := room.draw(role))):
            continue
        space = np.maximum(host.size - thing.size - 0.04, 0) / 2
        for _ in range(5):
            x = space[0] * room.rng.uniform(0.3, 1) * (1 if role in ("keyboard", "laptop") else -1)
            start = host.point(x, room.rng.uniform(-1, 1) * space[1], min(host.size[2] + 0.01, 2.3))
            if room.on_top(thing, host, start, host.yaw + room.rng.normal(0, 0.08), flatness=0.02):
                break


def _still_life(room: Room, host: Thing, sort: str) -> None:
    """A group of 5 to 15 small things, as far as they fit. Some touch the one before."""
    rng, middle, group = room.rng, _above(room, host, 0.3), []
    for _ in range(rng.integers(5, 16)):
        thing = _small_thing(room, sort)
        for _ in range(5 if thing else 0):
            start, yaw = middle + np.r_[rng.normal(0, 0.2, 2), 0], rng.uniform(-np.pi, np.pi)
            if group and room.style.chance(0.3):
                yaw = group[-1].yaw
                start[:2] = group[-1].point(0, (group[-1].size[1] + thing.size[1]) / 2)[:2]
            if placed := room.on_top(thing, host, start, yaw):
                group.append(placed)
                break
    if len(group) >= 3:
        room.still_lifes.append(np.mean([each.center for each in group], 0))


def _fill_shelves(room: Room, host: Thing, sort: str) -> None:
    share_of_books = room.rng.uniform(0.6, 1) if host.model.label == "bookshelf" else 0.05
    for _ in range(min(int(room.rng.uniform(5, 14) * host.size[1:].prod()) + 2, 30)):
        thing = room.draw("books") if room.style.chance(share_of_books) else _small_thing(room, sort)
        for _ in range(4 if thing else 0):
            y = room.rng.uniform(-0.5, 0.5) * (host.size[1] - thing.size[1])
            if room.on_top(
                thing, host, host.point(0.02, y, room.rng.uniform(0.1, host.size[2] + 0.15)), host.yaw
            ):
                break


def _add_pillows(room: Room, host: Thing) -> None:
    rng, width = room.rng, host.size[1]
    if host.model.label == "bed":
        pillow = room.draw("pillow")
        for y in around(0.48 * width) if width > 1.35 else [0]:
            room.on_seat(pillow, host, y)
    elif room.style.chance(0.8 if host.model.label == "sofa" else 0.3):
        for _ in range(rng.integers(1, 2 + int(1.5 * width))):
            room.on_seat(
                room.draw("cushion"), host, np.clip(rng.uniform(-1, 1), -0.5, 0.5) * max(width - 0.9, 0)
            )
    for _ in range(rng.integers(int(2 * host.size[:2].prod()) + 1) // 2):
        thing = room.draw(
            room.style.choice(["cushion", "cushion", "bag", "book", "towel", "laptop", "ornament"])
        )
        room.on_top(thing, host, _above(room, host, 0.2), host.yaw + rng.normal(0, 0.4), flatness=0.05)


def _hang(room: Room, sort: str) -> None:
    rng = room.rng
    for role, mean in (BATHROOM_HANGINGS if sort == "bathroom" else HANGINGS).items():
        for _ in range(rng.poisson(mean)):
            thing = room.draw(role)
            hung = thing and room.on_wall(thing, z=rng.uniform(1.3, 1.8) - thing.size[2] / 2, gap=0.009)
            if hung and role == "wall_shelves":
                _fill_shelves(room, hung, sort)
    if room.style.chance(0.3) and (lamp := room.draw("ceiling_lamp")):
        room.anywhere(lamp, z=room.size[2] - lamp.size[2], spread=0.4)


def _add_people(room: Room, furniture: list[Thing]) -> None:
    if not room.style.chance(0.35):
        return
    for seat in furniture:
        if seat.model.role in ("chair", "office_chair", "armchair", "sofa") and room.style.chance(0.5):
            y = room.rng.uniform(-0.5, 0.5) * max(seat.size[1] - 1.1, 0)
            room.on_seat(room.draw("seated_person"), seat, y, stays_on_floor=True)
    for _ in range(room.rng.integers(1, 3)):
        room.anywhere(room.draw("person" if room.style.chance(0.85) else "floor_person"), spread=0.8)

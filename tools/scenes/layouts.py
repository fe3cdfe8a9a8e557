"""The furniture of each kind of room."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .catalogue import Catalogue, Supply
from .clutter import add_clutter
from .finishes import Style
from .fitted import Fitting
from .procedural.shapes import around
from .room import Room
from .shell import add_door, add_rug, add_window, build_shell
from .thing import Thing

MOST_TUCKED = 0.6  # the share of a chair's depth that fits under a table before its back touches


def along_walls(room: Room, **chances: float) -> None:
    """For each role, as many things on average as its number. Some stand right beside the one before."""
    last = None
    for role, mean in chances.items():
        for _ in range(int(mean + room.rng.random())):
            thing = room.draw(role)
            next_to = last and room.style.chance(0.4) and room.beside(thing, last, room.style.choice([-1, 1]))
            last = next_to or room.on_wall(thing, gap=room.rng.uniform(0.01, 0.12))


def seat_side(room: Room, table: Thing, chair: Thing | None, quarter: int, most: int = 4) -> None:
    """A row of chairs at one side of a table (0 is its front), some pushed under it and some touching."""
    if chair is None:
        return
    rng, (depth, width) = room.rng, table.size[:2][:: -1 if quarter % 2 else 1]
    side = table.at(table.position, table.yaw + quarter * np.pi / 2)
    count = int(np.clip((width - 0.1) // chair.size[1], 1, most))
    pitch = chair.size[1] + rng.random() ** 2 * max(width / count - chair.size[1], 0)
    for y in np.linspace(*around(pitch * (count - 1)), count):
        is_tidy = room.style.chance(0.65)
        tucked = rng.uniform(0.3, MOST_TUCKED) if is_tidy else rng.uniform(-0.5, 0.2)
        position = side.point(depth / 2 + (0.5 - tucked) * chair.size[0], y)
        if room.style.chance(0.9):
            room.add_if_free(
                chair.at(position, side.yaw + np.pi + (0 if is_tidy else rng.normal(0, 0.4))), [table]
            )


def dining_set(room: Room) -> None:
    if table := room.anywhere(room.draw("table"), spread=0.5, square=room.style.chance(0.85)):
        chair = room.draw("chair")
        for quarter in (0, 2, 1, 3)[: room.style.choice([2, 4, 4])]:
            seat_side(room, table, chair, quarter)


def workplace(room: Room) -> None:
    if desk := room.on_wall(room.draw("desk"), gap=0.03):
        seat_side(
            room, desk, room.draw(room.style.choice(["office_chair", "office_chair", "chair"])), 0, most=1
        )


def bedroom(room: Room) -> None:
    if bed := room.on_wall(room.draw("bed"), gap=0.03):
        stand = room.draw("night_stand")
        for side in (-1, 1):
            room.beside(stand, bed, side, room.rng.uniform(0.01, 0.15))
    along_walls(room, dresser=1.1, wardrobe=0.5)
    if room.style.chance(0.5):
        workplace(room)
    along_walls(
        room, bookshelf=0.4, armchair=0.3, chair=0.3, floor_lamp=0.3, basket=0.5, plant=0.2, radiator=0.2
    )


def living_room(room: Room) -> None:
    for _ in range(room.style.choice([1, 1, 2])):
        sofa = room.draw("sofa")
        sofa = (
            room.on_wall(sofa, gap=0.08)
            if room.style.chance(0.8)
            else room.anywhere(sofa, spread=0.5, square=True)
        )
        if sofa and (table := room.draw("coffee_table")):
            x = (sofa.size[0] + table.size[0]) / 2 + room.rng.uniform(0.2, 0.5)
            room.add_if_free(table.at(sofa.point(x, room.rng.normal(0, 0.15)), sofa.yaw))
            room.beside(room.draw(room.style.choice(["floor_lamp", "plant", "armchair"])), sofa, 1, 0.05)
    along_walls(
        room, cabinet=1.2, bookshelf=1, armchair=0.8, floor_lamp=0.5, plant=0.8, large_thing=0.7, radiator=0.2
    )
    room.anywhere(room.draw("armchair"), spread=0.7)


def kitchen(room: Room) -> None:
    fitting, first = Fitting.random(room), room.rng.integers(4)
    fitting.kitchen(room.walls[first])
    if room.style.chance(0.75):
        wall = room.walls[first - 1]  # its positive end meets the first wall's
        end = wall.length / 2 - fitting.depth - 0.03
        start = max(end - room.rng.uniform(1.3, 3), 0.01 - wall.length / 2)
        fitting.worktop(wall, (start, end), has_sink=room.style.chance(0.4))
    has_fridge = any(each.model.label == "refrigerator" for each in room.things)
    along_walls(room, refrigerator=not has_fridge, garbage_bin=1, stool=1, shelves=0.25, laundry=0.2, bag=0.3)
    if room.style.chance(0.5):
        dining_set(room)


def dining_room(room: Room) -> None:
    for _ in range(1 + (room.size[:2].prod() > 25)):
        dining_set(room)
    along_walls(
        room,
        cabinet=1,
        wardrobe=0.3,
        bookshelf=0.4,
        chair=1,
        stool=1,
        plant=0.8,
        floor_lamp=0.3,
        large_thing=0.4,
    )


def office(room: Room) -> None:
    for _ in range(room.rng.integers(1, 4)):
        workplace(room)
    along_walls(
        room, bookshelf=1.3, cabinet=1.5, garbage_bin=1, shelves=0.3, sofa=0.15, plant=0.3, large_thing=0.4
    )
    if room.style.chance(0.4):
        dining_set(room)


def classroom(room: Room) -> None:
    table, chair = room.draw(room.style.choice(["table", "desk"])), room.draw("chair")
    for x in np.arange(1.2, room.size[0] - 1.5, 1.9) - room.size[0] / 2 if table else ():
        for y in np.arange(1.3, room.size[1] - 1.2, table.size[1] + room.style.choice([0.02, 0.6])):
            if placed := room.add_if_free(table.at((x, y - room.size[1] / 2, 0), 0)):
                seat_side(room, placed, chair, 0)
    last = room.on_wall(chair)
    for _ in range(4):
        last = last and room.beside(chair, last, 1, gap=0)
    along_walls(room, cabinet=1, bookshelf=1, garbage_bin=1, large_thing=0.6)


def bathroom(room: Room) -> None:
    style, wall = room.style, room.style.choice(room.walls)
    if style.chance(0.7):
        start = room.rng.uniform(-0.5, -0.1) * wall.length
        Fitting.random(room).worktop(
            wall, (start, start + room.rng.uniform(0.7, 1.3)), has_sink=True, in_kitchen=False
        )
    elif style.chance(0.5) or not room.on_wall(room.draw("pedestal_sink")):
        room.on_wall(room.draw("wall_sink"), z=0.55)
    tub = room.on_wall(room.draw("bathtub")) if style.chance(0.8) else None
    if tub and style.chance(0.5) and (curtain := room.draw("curtain")):
        width = room.rng.uniform(0.3, 0.7) * tub.size[1]
        position = tub.point(tub.size[0] / 2 + 0.045, (tub.size[1] - width) / 2, 0.2)
        room.add_if_free(curtain.resized((0.08, width, 1.8)).at(position, tub.yaw))
    along_walls(room, toilet=1, garbage_bin=0.8, bath_thing=0.6, basket=0.5, towel=0.2, laundry=0.2)
    for role in ("hanging_towel", "hanging_towel", "hanging_towel", "toilet_paper"):
        room.on_wall(room.draw(role), z=room.rng.uniform(0.6, 1.1))


def store_room(room: Room) -> None:
    along_walls(
        room,
        shelves=2.5,
        table=0.7,
        wardrobe=0.4,
        laundry=0.5,
        refrigerator=0.3,
        large_thing=1,
        box=4,
        stool=0.7,
    )


class Kind(NamedTuple):
    furnish: Callable[[Room], None]
    share: float
    sides: tuple[float, float]  # the shortest and longest wall, in metres
    things: str  # the key in clutter.SMALL_THINGS of what lies about


KINDS = {
    "bedroom": Kind(bedroom, 0.21, (3.2, 5.2), "home"),
    "living_room": Kind(living_room, 0.16, (3.8, 6.8), "home"),
    "kitchen": Kind(kitchen, 0.21, (2.9, 5.0), "kitchen"),
    "dining_room": Kind(dining_room, 0.1, (3.6, 6.2), "kitchen"),
    "office": Kind(office, 0.13, (3.2, 6.0), "office"),
    "classroom": Kind(classroom, 0.04, (5.0, 8.0), "office"),
    "bathroom": Kind(bathroom, 0.11, (2.2, 3.4), "bathroom"),
    "store_room": Kind(store_room, 0.04, (2.8, 4.8), "store"),
}


def kind_in_turn(number: int) -> str:
    """The kind of the room with this number, such that any run of rooms has each kind near its share."""
    golden_ratio = (1 + 5**0.5) / 2
    limits = np.cumsum([each.share for each in KINDS.values()])
    return list(KINDS)[np.searchsorted(limits, number * golden_ratio % 1)]


def random_room(catalogue: Catalogue, split: str, style: Style, name: str | None = None) -> Room:
    """A furnished room of the models that `split` may use. `name` is a key of KINDS, or else it is random."""
    rng = style.rng
    kind = KINDS[name or rng.choice(list(KINDS), p=[each.share for each in KINDS.values()])]
    size = np.r_[rng.uniform(*kind.sides, 2), rng.uniform(2.4, 3.0)]
    room = Room(size, style, Supply(catalogue, split, style))
    is_tiled = kind.furnish in (kitchen, bathroom)
    build_shell(room, is_tiled)
    if not is_tiled:  # before the furniture, which then stands clear of the curtains
        add_window(room)
    kind.furnish(room)
    for add in (add_door, add_door, add_window, add_rug):
        if style.chance(0.6):
            add(room)
    add_clutter(room, kind.things)
    return room

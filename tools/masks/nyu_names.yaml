# What becomes of NYU Depth v2's fine names. The names file's classes come first, and a name that is
# nowhere is an `object`.
#
# The masks' ids were wrapped at 256, and where that left several names possible the lowest was taken. So a
# name may stand for those 256, 512 and 768 after it: "clock" is often a blanket, and "modem" a globe.

# Stuff, and parts of the building.
background: [
  wall, floor, ceiling, window, blinds, floor mat, rug, rolled carpet, yoga mat, column, wooden pillar, stairs,
  banister, railing, air vent, air duct, electrical outlet, light switch, door way arch, window frame,
  window cover, floor trim, green screen, projector screen, room divider, wall divider, glass pane, curtain rod,
]

# Pixels that teach nothing.
unknown: [
  unlabelled, unknown,
  # Heaps, and cloth with no shape of its own.
  books, paper, papers, clothes, folders, file, dvds, hangers, kitchen items, kitchen utensils, utensils,
  wooden kitchen utensils, toiletries, dishes, jersey, mens suit, suit jacket, jacket, scarf, blanket, comforter,
  quilt, sheets, bed sheets, tablecloth, table runner, placemat, doily, napkin, wire, cables,
  # Parts of other things.
  door knob, door frame, door way, drawer, knobs, stove burner, drain, towel rod, hooks, shower tube, lock,
  # Their depth is false.
  mirror, light, reflection of window shutters,
  # Often something else that is not one object.
  clock, pipe, hot water heater, coffee packet, spice rack, hanging hooks, glass rack, headphones,
  manilla envelope, box of ziplock bags, exit sign, ethernet jack, phone jack, stamp, magnet,
]

# Objects that get an ignored box.
ignored: [
  # Too like one of the classes to be taught as something else.
  stacked chairs, baby chair, plastic chair, bean bag, window seat, bench, crib, bassinet, cradle, dog bed,
  foosball table, pool table, ping pong table, game table, kitchen island, tv stand, stand, wardrobe, desser,
  chest, storage chest, mail shelf, mailshelf, toys shelf, toys rack, stacked plastic racks, wire rack, wine rack,
  step stool, door curtain, wall decoration, map, plaque, photo, chandelier, lamp shade, kichen towel, flower,
  flower box, window box, ornamental plant, fax machine, toaster oven, crate, carton, pen box, iron box, toy bin,
  plastic tub, container, wooden container, shopping baskets, clothing hamper, cloth bag, coffee bag, bag of chips,
  suitcase, toy bottle, contact lens solution bottle, bottle of ketchup, water carboy, decanter, glass, urn, vessel,
  pot,
]

# Synonyms and parts of the typed classes, here and in rendered rooms. They get an ignored box too, and the
# naming layer is not fitted on them.
held_out: [
  coffee grinder, coffee pot, telephone cord, cordless phone, cordless telephone, cell phone, foot rest,
  blackboard, chalkboard, classroom board, cork board, flipboard, board, soft toy, soft toy group, doll, stereo,
  music stereo, radio, tissue, tissue roll, toilet paper, roll of paper towels, paper towel dispenser,
  paper towel holder, server, mantel, mantle, piano bench, music keyboard, amplifier, mobile phone,
  french press, moka pot,
  # The wrapped ids of those synonyms.
  tag, track light, camera, football, sock, hat, bar, toiletries bag,
]

# Objects that too often carry a wrapped id's name. Their boxes are named `object`.
misnamed: [
  soap, toothbrush, electric toothbrush, modem, cable modem, chessboard, folder, poster case, shaver, hair brush,
  makeup brush, hole puncher, styrofoam object, cone, motion camera, security camera, ruler, hand sanitizer,
  paper rack, water purifier, paper cutter, duster, whiteboard marker, squeeze tube, shower cap, drum, earplugs,
  deoderant, cologne, lint roller, vasoline, gift wrapping roll, mask, hockey glove, hockey stick, vuvuzela,
  flashcard, staple remover, cd, saucer, dolly, muffins, napkin dispenser, serving spoon, dish scrubber,
  vegetable peeler, spoon stand, hand sculpture, menorah, napkin ring, key, dish cover, pyramid, cake, scissor,
  thermostat, ball, machine, sign, hanger, tape, calculator, toy rectangle,
]

spelling:
  refridgerator: refrigerator
  desser: dresser
  kichen towel: kitchen towel
  mailshelf: mail shelf
  excercise ball: exercise ball
  excercise equipment: exercise equipment
  excercise machine: exercise machine
  ladel: ladle
  trolly: trolley
  nailclipper: nail clipper

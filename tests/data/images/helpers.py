from PIL import Image


def write_images(folder, counts=(14, 7)):
    """Class folders, a list file and a table for the same images. Cats are dark, dogs light."""
    rows = []
    for shade, (name, count) in enumerate(zip(("cat", "dog"), counts, strict=True)):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(count):
            rows.append((f"{name}/{name} {number:02}.png", name))
            Image.new("L", (8 + number, 9), 40 + 150 * shade + number).save(
                folder / "images" / rows[-1][0]
            )
    (folder / "images/cat/@eaDir").mkdir()
    for stray in ("cat/@eaDir/thumb.jpg", ".DS_Store", "cat/Thumbs.db", "cat/._cat 00.png"):
        (folder / "images" / stray).write_bytes(b"x")
    (folder / "list.txt").write_text(
        "".join(f"images/{path} {name}\r\n" for path, name in rows) + "\n"
    )
    table = "".join(
        f"{path[4:-4].upper()};{name};{row // 2}\n" for row, (path, name) in enumerate(rows[::-1])
    )
    (folder / "table.csv").write_text("File;Diagnosis;patient\n" + table)
    return folder

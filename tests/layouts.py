"""One data set, written as each labelling tool exports it. A photo's rows are (class, cx, cy, w, h)."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import yaml


class Photo(NamedTuple):
    path: Path
    rows: list
    size: tuple  # width and height


class Set(NamedTuple):
    names: list
    train: list
    valid: list
    test: list

    def splits(self, *words):
        return [(word, photos) for word, photos in zip(words, self[1:]) if photos]


def put(path, content):
    """Writes text, a JSON document, or a copy of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def lines(items):
    return "".join(f"{item}\n" for item in items)


def edges(photo):
    (width, height), rows = photo.size, photo.rows
    return [
        (k, (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height)
        for k, x, y, w, h in rows
    ]


def yolo(photo):
    return lines(" ".join(map(str, row)) for row in photo.rows)


def polygons(photo):
    """Diamonds, which touch each side of their boxes."""
    rows = ((k, x - w / 2, y, x, y - h / 2, x + w / 2, y, x, y + h / 2) for k, x, y, w, h in photo.rows)
    return lines(" ".join(map(str, row)) for row in rows)


def voc(photo, names, first_pixel=1, head=""):
    text = "<annotation>{}<size><width>{}</width><height>{}</height></size>".format(head, *photo.size)
    for kind, *box in edges(photo):
        tags = (f"<{tag}>{edge + first_pixel}</{tag}>" for tag, edge in zip(("xmin", "ymin", "xmax", "ymax"), box))
        text += f"<object><name>{names[kind]}</name><difficult>0</difficult><bndbox>{''.join(tags)}</bndbox></object>"
    return text + "</annotation>"


def coco(photos, names, first=1, folder="", root=None, **more):
    categories = [{"id": first + k, "name": name, "supercategory": root or ""} for k, name in enumerate(names)]
    categories = [{"id": 0, "name": root, "supercategory": "none"}] * bool(root) + categories
    images, annotations = [], []
    for id_, photo in enumerate(photos):
        images.append(
            {"id": id_, "file_name": folder + photo.path.name, "width": photo.size[0], "height": photo.size[1]}
        )
        for kind, left, top, right, bottom in edges(photo):
            box = {"bbox": [left, top, right - left, bottom - top], "iscrowd": 0, "segmentation": []}
            annotations.append({"id": len(annotations), "image_id": id_, "category_id": first + kind} | box)
    return {"images": images, "annotations": annotations, "categories": categories, **more}


def put_photos(folder, photos, labels=None, label_folder=None, suffix=".txt", skip_empty=False):
    for photo in photos:
        put(folder / photo.path.name, photo.path)
        if labels and (photo.rows or not skip_empty):
            put((label_folder or folder) / (photo.path.stem + suffix), labels(photo))


def plain(root, data):
    put(root / "classes.txt", lines(data.names))
    for word, photos in data.splits("train", "valid", "test"):
        put_photos(root / "images", photos, yolo, root / "labels")
        put(root / f"{word}.txt", lines(f"images/{photo.path.name}" for photo in photos))


def roboflow_coco(root, data):
    for word, photos in data.splits("train", "valid", "test"):
        put_photos(root / word, photos)
        put(root / word / "_annotations.coco.json", coco(photos, data.names, root=data.names[0]))
    put(root / "README.roboflow.txt", "Exported from Roboflow\n")


def roboflow_voc(root, data):
    for word, photos in data.splits("train", "valid", "test"):
        put_photos(root / word, photos, lambda photo: voc(photo, data.names), suffix=".xml")


def roboflow_yolo(root, data):
    for word, photos in data.splits("train", "valid", "test"):
        put_photos(root / word / "images", photos, yolo, root / word / "labels")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(root / "data.yaml", f"{splits}\nnc: {len(data.names)}\nnames: {data.names}\n\nroboflow:\n  version: 1\n")


def roboflow_darknet(root, data):
    for word, photos in data.splits("train", "valid", "test"):
        put_photos(root / word, photos, yolo)
        put(root / word / "_darknet.labels", "\n".join(data.names))


def cvat_yolo(root, data):
    options = [f"classes = {len(data.names)}", "names = data/obj.names", "backup = backup/"]
    for word, photos in data.splits("Train", "Validation", "Test"):
        put_photos(root / f"obj_{word}_data", photos, yolo)
        put(root / f"{word}.txt", lines(f"data/obj_{word}_data/{photo.path.name}" for photo in photos))
        options.append(f"{word} = data/{word}.txt")
    put(root / "obj.names", lines(data.names))
    put(root / "obj.data", lines(options))


def cvat_ultralytics(root, data):
    document = {"path": ".", "names": dict(enumerate(data.names))}
    for word, photos in data.splits("Train", "Validation", "Test"):
        put_photos(root / "images" / word, photos, yolo, root / "labels" / word, skip_empty=True)
        put(root / f"{word}.txt", lines(f"data/images/{word}/{photo.path.name}" for photo in photos))
        document[word] = f"{word}.txt"
    put(root / "data.yaml", yaml.dump(document))


def cvat_coco(root, data):
    for word, photos in data.splits("Train", "Validation", "Test"):
        put_photos(root / "images" / word, photos)
        put(root / f"annotations/instances_{word}.json", coco(photos, data.names))


def cvat_voc(root, data):
    head = "<source><database>Unknown</database><annotation>Unknown</annotation></source>"
    for word, photos in data.splits("Train", "Validation", "Test"):
        put_photos(root / "JPEGImages", photos, lambda p: voc(p, data.names, 0, head), root / "Annotations", ".xml")
        put(root / f"ImageSets/Main/{word}.txt", lines(photo.path.stem for photo in photos))
    rows = (f"{name}:0,0,0::" for name in ["background", *data.names])
    put(root / "labelmap.txt", "# label:color_rgb:parts:actions\n" + lines(rows))


def cvat_xml(root, data):
    labels = "".join(f"<label><name>{name}</name></label>" for name in data.names)
    text = f"<annotations><version>1.1</version><meta><project><labels>{labels}</labels></project></meta>"
    for word, photos in data.splits("Train", "Validation", "Test"):
        put_photos(root / "images" / word, photos)
        for photo in photos:
            text += '<image name="{}" subset="{}" width="{}" height="{}">'.format(photo.path.name, word, *photo.size)
            for kind, *box in edges(photo):
                text += '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(data.names[kind], *box)
            text += "</image>"
    put(root / "annotations.xml", text + "</annotations>")


def ultralytics(root, data):
    document = {"path": "../datasets/gone", "names": dict(enumerate(data.names))}
    for (key, photos), folder in zip(data.splits("train", "val", "test"), "abc"):  # only the yaml tells the splits
        put_photos(root / "images" / folder, photos, polygons, root / "labels" / folder, skip_empty=True)
        document[key] = f"images/{folder}"
    put(root / "cells.yaml", yaml.dump(document))


def official_coco(root, data):
    for word, photos in data.splits("train2017", "val2017", "test2017"):
        put_photos(root / word, photos)
        document = coco(photos, data.names, first=11)
        if word == "test2017":
            put(root / "annotations/image_info_test2017.json", document | {"annotations": []})
        else:
            put(root / f"annotations/instances_{word}.json", document)
            put(root / f"annotations/person_keypoints_{word}.json", document | {"annotations": []})
            put(root / f"annotations/captions_{word}.json", document | {"annotations": [{"caption": "Cells."}]})


def official_voc(root, data):
    root = root / "VOCdevkit/VOC2012"
    for word, photos in data.splits("train", "val", "test"):
        labels = None if word == "test" else lambda photo: voc(photo, data.names)
        put_photos(root / "JPEGImages", photos, labels, root / "Annotations", ".xml")
        put(root / f"ImageSets/Main/{word}.txt", lines(photo.path.stem for photo in photos))
        put(root / f"ImageSets/Main/train_{word}.txt", lines(f"{photo.path.stem} -1" for photo in photos))
    put(root / "ImageSets/Main/trainval.txt", lines(photo.path.stem for photo in data.train + data.valid))
    put(root / "ImageSets/Segmentation/val.txt", lines([data.train[0].path.stem]))
    put_photos(root / "SegmentationClass", data.train[:1])


def label_studio_yolo(root, data):
    put_photos(root / "images", data.train + data.valid, yolo, root / "labels")
    put(root / "classes.txt", lines(data.names))
    put(root / "notes.json", {"categories": [{"id": k, "name": name} for k, name in enumerate(data.names)]})


def label_studio_coco(root, data):
    put_photos(root / "images", photos := data.train + data.valid)
    put(root / "result.json", coco(photos, data.names, 0, "images\\", info={"contributor": "Label Studio"}))


def label_studio_voc(root, data):
    def labels(photo):
        return voc(photo, data.names, 0, "<owner><name>Label Studio</name></owner>")

    put_photos(root / "images", data.train + data.valid, labels, root / "Annotations", ".xml", skip_empty=True)


WITH_SPLITS = [plain, roboflow_coco, roboflow_voc, roboflow_yolo, roboflow_darknet, ultralytics, official_coco]
WITH_SPLITS += [official_voc, cvat_yolo, cvat_ultralytics, cvat_coco, cvat_voc, cvat_xml]
LAYOUTS = [*WITH_SPLITS, label_studio_yolo, label_studio_coco, label_studio_voc]

"""The one way from a folder of release 0.4.0, which kept its own previews of taught images."""

from everlearn._classifier.classifier import LessonClassifier
from everlearn._data.labels import Label
from everlearn._registry import load_learner
from everlearn._server.database import Database
from everlearn._storage.stored import learner_of
from everlearn._store.lessons import lessons_path
from everlearn._workspace.workspace import Workspace

_CLASS_ID = "(SELECT min(key) FROM json_each(?) WHERE value = json_extract({}, '$'))"
_KEPT = "id IN (SELECT id FROM images)"


def migrate(db: Database, workspace: Workspace) -> list[Label | None] | None:
    """Returns the labels by class id, if there was anything to do. If cut short, it runs again."""
    if not db.value("SELECT 1 FROM sqlite_master WHERE name = 'stored'"):
        return None
    if keeper := workspace.keeper:
        copy, earlier = workspace.copies.undo, None
        if copy.exists() and not lessons_path(workspace.path).exists():
            earlier = learner_of(load_learner(copy, device=keeper.settings["device"]))
            earlier = earlier if isinstance(earlier, LessonClassifier) else None
        words = db.note("model", {}).get("change") or "The last change"
        keeper.inherit(dict(db("SELECT id, content FROM previews")), earlier, f"{words}.")
        workspace.save()
        if earlier:
            workspace.copies.drop()
    labels: list[Label | None] = (
        learner_of(workspace.model).holdings().labels if workspace.model else []
    )
    with db.transaction():
        marks = "max(taught_in NOT NULL), max(dismissed), max(group_id)"
        db(f"INSERT INTO images SELECT id, id, {marks} FROM traffic GROUP BY id")
        db("INSERT OR IGNORE INTO images (id, alias) SELECT id, id FROM previews")
        db("UPDATE images SET taught = 1 WHERE id IN (SELECT id FROM stored)")
        if keeper:  # its lessons have them now
            shown = "SELECT id FROM traffic UNION SELECT id FROM alarm_pictures"
            db(f"DELETE FROM images WHERE id NOT IN ({shown})")
        db(f"INSERT INTO pictures SELECT * FROM previews WHERE {_KEPT}")
        same, in_doubt = "position, id, name, time, confidence, unknown", "confidence < 0.6"
        rows = f"SELECT {same}, {_CLASS_ID.format('label')}, unknown OR {in_doubt} FROM traffic"
        db(f"INSERT INTO arrivals ({same}, target, review) {rows}", labels)
        cameras = "SELECT camera, max(position) + 1, max(time) FROM arrivals GROUP BY camera"
        db(f"INSERT INTO cameras {cameras}")
        features = "SELECT id, ?, content FROM traffic JOIN features USING (position)"
        db(f"INSERT OR IGNORE INTO readings {features}", db.note("features"))
        db("INSERT INTO confirmed SELECT id FROM stored WHERE confirmed")
        db(f"UPDATE alarms SET nearest_label = {_CLASS_ID.format('nearest_label')}", labels)
        db("ALTER TABLE alarms RENAME COLUMN nearest_label TO target")
        for column in (
            "began REAL",
            "status TEXT DEFAULT 'open'",
            "decided INTEGER",
            "twin INTEGER",
        ):
            db(f"ALTER TABLE alarms ADD COLUMN {column}")
        db("UPDATE alarms SET twin = sample")
        for table in ("features", "traffic", "previews", "stored"):
            db(f"DROP TABLE {table}")
    return labels

"""What the well-known corpora and annotation tools call their columns, labels and splits.

Column names are compared without case, spaces or punctuation. Earlier ones are preferred.
"""

from typing import NamedTuple


class Layout(NamedTuple):
    """Names go in pairs: "text" is a premise beside "hypothesis", but not beside "text2"."""

    premise: str
    hypothesis: str
    label: str = ""  # a name that means the label only beside these
    is_loose: bool = False  # its names have other uses, so it yields to any layout that is not


LAYOUTS = (
    Layout("premise", "hypothesis"),  # Hugging Face, SuperGLUE, WANLI, ChaosNLI
    Layout("sentence1", "sentence2"),  # SNLI, MultiNLI, XNLI, SciTail, HANS, GLUE
    Layout("sentence_A", "sentence_B"),  # SICK
    Layout("text1", "text2"),
    Layout("text_a", "text_b"),
    Layout("sent1", "sent2"),
    Layout("s1", "s2"),
    Layout("premises", "hypotheses"),
    Layout("premissa", "hipótese"),
    Layout("premissa", "hipotese"),
    Layout("premise", "hypo"),  # XNLI's training files
    Layout("evidence_sentence", "claim"),  # symmetric FEVER
    Layout("evidence", "claim"),  # symmetric FEVER, VitaminC
    Layout("#1 String", "#2 String", "Quality"),  # MRPC
    Layout("question1", "question2", "is_duplicate"),  # QQP
    Layout("text", "hypothesis", is_loose=True),
    Layout("context", "hypothesis", is_loose=True),  # ANLI
    Layout("t", "h", is_loose=True),  # RTE, ASSIN
    Layout("question", "sentence", is_loose=True),  # QNLI
    Layout("context", "query", is_loose=True),  # NLI-FEVER
    Layout("passage", "question", is_loose=True),  # BoolQ
)

LABELS = (
    *("gold_label", "label", "entailment_label", "entailment_judgment", "labels", "gold"),
    *("class", "rótulo", "rotulo"),
    "majority_label",  # ChaosNLI
    "label_text",
    "accept",  # Prodigy's choices
)
LOOSE_LABELS = ("entailment",)  # RTE, ASSIN; beside another label it is a probability
VOTES = ("annotator_labels", "votes", "label_counter", "annotations")

SPELLINGS = {
    "e": "entailment",  # ANLI, ChaosNLI
    "n": "neutral",
    "c": "contradiction",
    "entails": "entailment",  # SciTail
    "contradictory": "contradiction",  # XNLI
}
UNLABELLED = frozenset({"", "-", "-1"})

SPLIT_COLUMNS = ("split", "set", "partition", "subset")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "trial", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}

# Label Studio's JSON-MIN and CSV name the label after its control, which the user names.
STUDIO_MARK = "annotation_id"
STUDIO_CONTROLS = ("choice", "choices", "relation", "sentiment")
STUDIO_COLUMNS = (STUDIO_MARK, "id", "annotator", "created_at", "updated_at", "lead_time")

EDITION = (2, LAYOUTS, LABELS, LOOSE_LABELS, VOTES, SPELLINGS, SPLIT_NAMES, STUDIO_CONTROLS)
"""A cached corpus is rebuilt when this changes. Raise the number when a rule of reading does."""

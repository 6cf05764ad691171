"""Classify raw sentences from three examples of each intent, and certify the result.

It needs skmeta[pretrained], and downloads a model of 90 MB. The sentences are made from templates.
"""

import random
from itertools import product

from skmeta import PACBayesMetaClassifier, PretrainedEncoder
from skmeta.datasets import make_episodes

OPENINGS = ["How do I {}?", "I want to {}.", "Please help me {}.", "Can I {} today?", "Need to {}"]
ACTIONS = {
    "cancel": ["cancel my {}", "call off the {}"],
    "pay": ["pay for my {}", "settle the bill for the {}"],
    "move": ["move my {} to another day", "change the date of the {}"],
}
TOPICS = ["flight", "hotel room", "rental car", "concert ticket", "dental visit", "yoga class"]


def sentences(topics: list[str]) -> tuple[list[str], list[str]]:
    rows = [
        (opening.format(wording.format(topic)), f"{action} {topic}")
        for topic, action, opening in product(topics, ACTIONS, OPENINGS)
        for wording in ACTIONS[action]
    ]
    random.Random(0).shuffle(rows)
    return [text for text, _ in rows], [intent for _, intent in rows]


encoder = PretrainedEncoder("sentence-transformers/all-MiniLM-L6-v2")
meta = PACBayesMetaClassifier(preprocessor=encoder, shared_classes=False, random_state=0)
meta.fit(make_episodes(*sentences(TOPICS[:4]), 100, random_state=0))

# Intents that training never saw. An episode's first 18 rows are three of each.
episodes = make_episodes(*sentences(TOPICS[4:]), 100, n_classes=6, random_state=0)
texts, intents = episodes[0]
model = meta.adapt(texts[:18], intents[:18])
questions = ["I can't make it to yoga, scrap my booking", "What is the capital of Peru?"]
for question, intent, likeness in zip(
    questions, model.predict(questions), model.score_samples(questions), strict=True
):
    print(f"{question!r}: {intent} (likeness {likeness:.2f})")
print(meta.certify(episodes, method="holdout", split="ordered", n_support=18))

"""Writes answers.json: the names in Sonnet's files, the models' numbers and the questions' answers.

Run it with Python 3.7, tensorflow==1.15.5, dm-sonnet==1.36 and tensorflow-probability==0.8.0.
"""

import inspect
import json
import sys

import contrib_models
import models
import questions
import sonnet as snt


def public_names(module):
    for name, value in vars(module).items():
        defined = inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value)
        origin = getattr(value, "__module__", None) or getattr(value, "__name__", "")
        own = origin.startswith("sonnet") if defined else origin != "__future__"
        imported = inspect.ismodule(value) and not hasattr(module, "__path__")
        if own and not imported and not name.startswith("_") and name != "protos":
            yield name


if __name__ == "__main__":
    files = {name: m for name, m in sys.modules.items() if name.startswith("sonnet.python")}
    answers = {name: " ".join(sorted(public_names(m))) for name, m in files.items()}
    answers["sonnet"] = " ".join(sorted(public_names(snt)))
    for file in (models, contrib_models):
        for model in file.MODELS + file.MODELS_OF_THE_EXTRA:
            answers[model.__name__] = models.run(model)
    answers.update((text, questions.ask(text)) for text in questions.QUESTIONS)
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key])}" for key in sorted(answers)]
    models.ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")

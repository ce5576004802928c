"""Has transformers open what `save_pretrained` writes, for every type and task.

From the project's root, give it a Python that has what record.py and record_embeddings.py need:

    python -m tests.published.check_saving path/to/python

Each recorded model is saved as it is, and with a new head and a merged LoRA. The constructed models
of test_saving.py are saved too. It fails if a key is missing or left over, or an output differs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 5e-5


def write_all(root):
    """Runs with Sestet."""
    import sestet as snt
    from tests.published.support import answers, load_task, recorded_tasks, task_outputs
    from tests.published.test_saving import CONSTRUCTED, EMBEDDINGS, constructed, trained

    def write(model, name, kind):
        folder = root / f"{name.replace('/', ' ')} {kind}"
        snt.nets.save_pretrained(model, folder, max_shard_size=None if kind == "plain" else 3000)
        outputs = {"outputs": task_outputs(model, name)}
        np.savez(folder / "answers.npz", **answers(f"tasks/{name}") | outputs)

    for name in recorded_tasks() + EMBEDDINGS:
        write(load_task(name), name, "plain")
        labels = {"labels": list("abcde")} if name.endswith("classification") else {}
        adapted = snt.adapt(trained(load_task(name, **labels)), snt.custom_getters.lora(2))
        write(trained(adapted), name, "tuned")
    for case in CONSTRUCTED:
        write(*constructed(case), f"constructed ({case})")


def their_results(folder, inputs):
    """The outputs of transformers or sentence-transformers, and the keys that it complains of."""
    import tokenizers
    import torch
    import transformers as hf
    from record_tasks import outputs_of
    from sentence_transformers import SentenceTransformer

    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
    model, info = getattr(hf, architecture).from_pretrained(folder, output_loading_info=True)
    faults = [f"{kind}: {key}" for kind, keys in info.items() for key in keys]
    if not (folder / "modules.json").exists():
        return outputs_of(model.eval(), inputs).numpy(), faults
    letters = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    hf.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="?").save_pretrained(folder)
    ids, mask = torch.tensor(inputs["ids"]), torch.tensor(inputs["mask"])
    results = SentenceTransformer(str(folder)).eval()({"input_ids": ids, "attention_mask": mask})
    return results["sentence_embedding"].detach().numpy(), faults


def compare_all(root):
    """Runs with transformers. Returns whether all is well."""
    differences, is_well = [], True
    for folder in sorted(root.iterdir()):
        inputs = dict(np.load(folder / "answers.npz"))
        ours = inputs.pop("outputs")
        theirs, faults = their_results(folder, inputs)
        by_token = ours.ndim == 3 and "mask" in inputs and "decoder_ids" not in inputs
        where = inputs["mask"] == 1 if by_token else ...
        differences.append(np.abs(ours - theirs)[where].max())
        if faults or ours.shape != theirs.shape or not differences[-1] <= TOLERANCE:
            is_well = False
            print(f"{folder.name}: differs by {differences[-1]:.1e}", *faults, sep="\n  ")
    print(f"{len(differences)} folders. The largest difference is {max(differences):.1e}.")
    return is_well


if __name__ == "__main__":
    if sys.argv[1] == "--compare":
        sys.exit(not compare_all(Path(sys.argv[2])))
    with tempfile.TemporaryDirectory() as scratch:
        write_all(Path(scratch))
        sys.exit(subprocess.call([sys.argv[1], __file__, "--compare", scratch]))

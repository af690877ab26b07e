"""Heads saved in format 1 keep their answers.

The files beside this one hold, for each method, the state of a small fit and its logits on some
queries, with its settings as metadata. For a fine-tuned one, they also hold the weights that it makes
of `frozen`. Add a new method's entries, and never rewrite old ones.
"""

import json
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from clap_nb import list_methods, make_adapter


@pytest.mark.parametrize("name", list_methods())
def test_a_stored_head_gives_its_stored_logits(name):
    kind = "backbone_heads" if make_adapter(name).needs_backbone else "heads"
    with safe_open(path := Path(__file__).with_name(f"{kind}_format_1.safetensors"), "pt") as file:
        settings = json.loads(file.metadata()[name])
    stored = load_file(path)

    def under(folder):
        return {k.split("/")[1]: v for k, v in stored.items() if k.startswith(f"{folder}/")}

    head = make_adapter(name, **settings).load_state(under(name))
    queries = stored.get(f"{name} queries", stored.get("queries"))
    assert_close(head.logits(queries), stored[name], atol=1e-3, rtol=0)
    assert_close(head.changed_weights(under("frozen")), under(f"{name} changed"))
    assert (head.held_out() is not None) == (name == "auto")

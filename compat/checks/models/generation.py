"""`generate`, with the family's own kind of cache, against one plain pass over each finished text."""

from typing import Any

import torch

from ..common import events, oracle
from .family import VOCABULARY, WORDS
from .subject import PAD, Subject, in_type_of, require_same

_PLAIN = "of a plain pass over the same tokens"


def check_short(subject: Subject) -> None:
    """Stay inside the sliding window of 16 tokens, with a padded batch."""
    _check(subject, subject.texts(4, 2), new_tokens=3)


def check_long(subject: Subject) -> None:
    """Cross the window while generating, and then start from prompts that are longer than it."""
    _check(subject, subject.texts(8 if subject.image else 13), new_tokens=7)
    _check(subject, subject.texts(21, 18), new_tokens=4)


def check_afterwards(subject: Subject) -> None:
    """Look for state that generating leaves in the model, as when one evaluates between training steps."""
    model, texts = subject.load(), subject.texts(6, 9)
    _generate(subject, model, subject.texts(4, 2), 2)
    require_same(subject.logits(model, texts), subject.logits(subject.load(), texts), "of a new model")


def check_bf16(subject: Subject) -> None:
    """Compare the median token, since rounding may send a single one to another expert."""
    in_bf16 = {"dtype" if hasattr(subject.load().config, "dtype") else "torch_dtype": torch.bfloat16}
    texts, logits = _generate(subject, subject.load(**in_bf16), subject.texts(4, 2), 6)
    reference = _plain(subject, texts, 6)
    error, rounding = (
        float(torch.tensor(list(map(oracle.distance, each, reference))).median())
        for each in (logits, _plain(subject, texts, 6, **in_bf16))
    )
    events.require(error <= max(0.02, 3 * rounding), f"the logits differ by {error:.1%} from those {_PLAIN}")


def _check(subject: Subject, prompts: list[list[int]], new_tokens: int) -> None:
    texts, logits = _generate(subject, subject.load(), prompts, new_tokens)
    require_same(logits, _plain(subject, texts, new_tokens), _PLAIN)


def _generate(subject: Subject, model: Any, prompts: list[list[int]], count: int) -> tuple[Any, Any]:
    """Return the finished texts, and the logits that each new token was chosen from."""
    output = model.generate(
        **in_type_of(model, subject.batch(prompts, pad_left=True)),
        max_new_tokens=count,
        do_sample=False,
        use_cache=True,
        pad_token_id=PAD,
        suppress_tokens=[token for token in range(VOCABULARY) if token not in WORDS],
        return_dict_in_generate=True,
        output_logits=True,
    )
    events.require(len(output.logits) == count, f"it gave {len(output.logits)} new tokens, not {count}")
    texts = [prompt + new for prompt, new in zip(prompts, output.sequences[:, -count:].tolist())]
    return texts, torch.stack(output.logits, 1).flatten(0, 1).float().cpu()


def _plain(subject: Subject, texts: list[list[int]], count: int, **options: Any) -> Any:
    return torch.cat([subject.logits(subject.load(**options), [text[:-1]])[-count:] for text in texts])

"""What lm-eval should have answered, from a model loaded apart and run without batches, padding or cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common import events, oracle
from ..common.ranks import Rank

_FP32_PRECISION = 1e-4  # relative to the logits, which are near 100 in some models
_BF16_PRECISION = 2**-8  # the most that one rounding to bf16 changes a number, relative to it
_MARGIN = 3  # over the rounding that was measured
_MOST_TIED = 50  # tokens


class Reference:
    def __init__(
        self, rank: Rank, folder: Path, tokens: dict[str, list[int]], pairs: Sequence[tuple[str, str]]
    ) -> None:
        """`pairs` are the contexts and continuations whose likelihoods will be checked."""
        import transformers

        self.rank, self.tokens = rank, tokens
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(str(folder))
        model = transformers.AutoModelForCausalLM.from_pretrained(str(folder))
        self.model = model.float().to(rank.device).eval()
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.rounding = 0.0  # the most that bf16 moves the log-likelihood of one token, in this model
        if rank.bf16:
            errors = (self._likelihoods(*pair, bf16=True)[0] - self._likelihoods(*pair)[0] for pair in pairs)
            self.rounding = max(float(error.abs().max()) for error in errors)

    def check_likelihood(self, context: str, continuation: str, reported: float) -> None:
        likelihoods, logits = self._likelihoods(context, continuation)
        direct = float(likelihoods.sum())
        allowed = _FP32_PRECISION * (abs(direct) + float(logits.abs().amax(-1).sum()))
        if self.rank.bf16:  # lm-eval also rounds each token's share, and then their sum
            allowed += _MARGIN * self.rounding + 2 * _BF16_PRECISION * abs(direct)
        events.require(
            abs(reported - direct) <= allowed,
            f"lm-eval's log-likelihood of {continuation!r} after {context!r} is {reported:.4f}; "
            f"computed directly it is {direct:.4f}",
        )

    def check_generation(self, context: str, reported: str, limit: int) -> None:
        """Where the best tokens tie, either is right, and the text must go on correctly from the one it has."""
        events.phase("generating directly")
        prompt, reported = self.tokens[context], reported.strip()

        def finished(new: list[int]) -> bool:
            return len(new) == limit or not self.ends.isdisjoint(new)

        def can_reach(new: list[int]) -> bool:
            if finished(new):
                return self._text(new) == reported
            if not reported.startswith(self._text(new).rstrip("\ufffd ")):  # it may end inside a character
                return False
            return any(can_reach([*new, token]) for token in self._best_tokens(prompt + new))

        if not can_reach([]):
            greedy: list[int] = []
            while not finished(greedy):
                greedy.append(self._best_tokens(prompt + greedy)[0])
            raise events.CheckFailed(
                "wrong-result",
                f"lm-eval generated {reported!r} after {context!r}; greedy decoding gives {self._text(greedy)!r}",
            )

    def _best_tokens(self, tokens: list[int]) -> list[int]:
        """Return the best next token, then those that rounding could put before it."""
        logits = oracle.logits_of(self.model, tokens)[-1]
        tie = _FP32_PRECISION * float(logits.abs().max()) + _MARGIN * self.rounding
        best = logits.topk(min(_MOST_TIED, len(logits)))
        return list(best.indices[best.values >= best.values[0] - tie].tolist())

    def _text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True).strip())

    def _likelihoods(self, context: str, continuation: str, *, bf16: bool = False) -> tuple[Any, Any]:
        """Return the log-likelihood of each token of the continuation, and the logits that predict it."""
        whole, start = self.tokens[context + continuation], len(self.tokens[context])
        logits = oracle.logits_of(self.model, whole[:-1], bf16=bf16)[start - 1 :]
        return logits.log_softmax(-1)[list(range(len(logits))), whole[start:]], logits

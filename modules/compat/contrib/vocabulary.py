"""`tf.contrib.learn.preprocessing`: turning texts into rows of word ids."""

import collections
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

_ACRONYM, _FIRST_OF_TWO_WORDS, _WORD = r"[A-Z]{2,}(?![a-z])", r"[A-Z][a-z]+(?=[A-Z])", r"[-'\w]+"
_TOKEN = re.compile("|".join([_ACRONYM, _FIRST_OF_TWO_WORDS, _WORD]))


def tokenizer(iterator: Iterable[str]) -> Iterator[list[str]]:
    """The words of each text. `HTTPServer` is two."""
    return map(_TOKEN.findall, iterator)


class CategoricalVocabulary:
    """Numbers words as they come, after 0 for those that are unknown."""

    def __init__(self, unknown_token: str = "<UNK>", support_reverse: bool = True) -> None:
        # Programs read these two, though their names are private.
        self._mapping, self._reverse_mapping = {unknown_token: 0}, [unknown_token]
        self._counts: collections.Counter[str] = collections.Counter()
        self._is_frozen = False

    def __len__(self) -> int:
        return len(self._mapping)

    def freeze(self, freeze: bool = True) -> None:
        """From now on new words are unknown."""
        self._is_frozen = freeze

    def get(self, category: str) -> int:
        """A word's id."""
        if category not in self._mapping and not self._is_frozen:
            self._mapping[category] = len(self._mapping)
            self._reverse_mapping.append(category)
        return self._mapping.get(category, 0)

    def add(self, category: str, count: int = 1) -> None:
        """Counts a word."""
        if self.get(category):
            self._counts[category] += count

    def trim(self, min_frequency: int, max_frequency: int = -1) -> None:
        """Keeps the words whose counts lie between the two, and numbers the commonest first."""
        words = sorted(self._counts, key=lambda word: (-self._counts[word], word))
        most = max_frequency if max_frequency > 0 else float("inf")
        self._reverse_mapping[1:] = [w for w in words if min_frequency < self._counts[w] < most]
        self._mapping = {word: index for index, word in enumerate(self._reverse_mapping)}

    def reverse(self, class_id: int) -> str:
        """The word with an id."""
        return self._reverse_mapping[class_id]


class VocabularyProcessor:
    """Turns each text into `max_document_length` ids, padded with zeros."""

    def __init__(
        self,
        max_document_length: int,
        min_frequency: int = 0,
        vocabulary: CategoricalVocabulary | None = None,
        tokenizer_fn: Callable[[Iterable[str]], Iterable[list[str]]] | None = None,
    ) -> None:
        self.max_document_length, self.min_frequency = max_document_length, min_frequency
        self.vocabulary_ = vocabulary or CategoricalVocabulary()
        self._tokenize = tokenizer_fn or tokenizer

    def fit(self, raw_documents: Iterable[str], unused_y: None = None) -> "VocabularyProcessor":
        """Learns the vocabulary, and freezes it."""
        for words in self._tokenize(raw_documents):
            for word in words:
                self.vocabulary_.add(word)
        if self.min_frequency > 0:
            self.vocabulary_.trim(self.min_frequency)
        self.vocabulary_.freeze()
        return self

    def transform(self, raw_documents: Iterable[str]) -> Iterator[np.ndarray]:
        """The ids of each text."""
        for words in self._tokenize(raw_documents):
            ids = [self.vocabulary_.get(word) for word in words[: self.max_document_length]]
            yield np.array(ids + [0] * (self.max_document_length - len(ids)), np.int64)

    def fit_transform(
        self, raw_documents: Iterable[str], unused_y: None = None
    ) -> Iterator[np.ndarray]:
        """`fit`, and then `transform`."""
        return self.fit(raw_documents).transform(raw_documents)

    def reverse(self, documents: Iterable[Iterable[int]]) -> Iterator[str]:
        """The text of each row of ids."""
        return (" ".join(map(self.vocabulary_.reverse, ids)) for ids in documents)

    def save(self, filename: str) -> None:
        """Writes the processor as a pickle."""
        Path(filename).write_bytes(pickle.dumps(self))

    @classmethod
    def restore(cls, filename: str) -> "VocabularyProcessor":
        """Reads what `save` wrote. Like any pickle, the file must be trusted."""
        return pickle.loads(Path(filename).read_bytes())

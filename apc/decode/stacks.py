"""Finds the distinct call stacks among samples. Most samples repeat a stack, and each is worked on only once."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.blocks import Addresses, Origin, Stacks
from pyagent.apc.decode.columns import Mask, joined, runs_of_rows
from pyagent.apc.decode.records import EventSamples, Records
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Sample
from pyagent.wire.data.words import Words

_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_LINK_BITS = (1 << 48) - 2  # without a signature above, or Thumb's mark below
_USUAL_BITS = 18  # of the number of words in a frame


class Chains(NamedTuple):
    """Distinct stacks as the kernel writes them: runs of addresses, each behind a marker that says whose they are."""

    words: Addresses
    lengths: Words
    hashes: Addresses  # of 64 bits, so two stacks of one block share one about once in ten billion blocks
    link_registers: Addresses  # or 0
    is_settled: Mask


def chains_of(records: Records, samples: EventSamples) -> tuple[Chains, Words]:
    """With the chain that each sample has."""
    words = records.words.view(np.uint64)
    address = words[samples.fields[Sample.IP]]
    in_user_mode = records.misc[samples.rows] & perf.MISC_MODE == perf.MISC_USER
    marker = np.where(in_user_mode, np.uint64(perf.USER_MARKER), np.uint64(perf.KERNEL_MARKER))
    begin = end = np.zeros(len(address), np.int64)
    if (chain := samples.fields.get(Sample.CALLCHAIN)) is not None:
        end = chain + 1 + records.words[chain]
        # A chain opens with a marker and the sampled address, unless that is in a kernel left out of chains.
        repeats_address = (end > chain + 2) & (words[np.minimum(chain + 2, len(words) - 1)] == address)
        begin = np.where(repeats_address, chain + 3, chain + 1)
    base, link = np.uint64(_BASE), (records.link_registers(samples) & _LINK_BITS).view(np.uint64)
    hashes = ((_hashes(words, begin, end) * base + _mixed(address)) * base + _mixed(link)) * base + marker
    hashes, first, of_sample = np.unique(hashes + np.uint64(chain is None), return_index=True, return_inverse=True)
    lengths = end[first] - begin[first] + 2
    chains = words[runs_of_rows(begin[first] - 2, lengths)]  # with two words to spare, for the marker and the address
    starts = lengths.cumsum() - lengths
    chains[starts], chains[starts + 1] = marker[first], address[first]
    is_settled = (chains[starts + lengths - 1] == np.uint64(perf.USER_MARKER)) | (chain is None)
    return Chains(chains, lengths, hashes, link[first], is_settled), of_sample


def merged(parts: Sequence[Chains]) -> tuple[Stacks, Words]:
    """With the stack that each chain of each part became."""
    words, lengths, hashes, link, is_settled = joined(parts)
    _, first, number = np.unique(hashes, return_index=True, return_inverse=True)
    words = words[runs_of_rows((lengths.cumsum() - lengths)[first], lengths[first])]
    return _unpacked(Chains(words, lengths[first], hashes[first], link[first], is_settled[first])), number


def _unpacked(chains: Chains) -> Stacks:
    """A run opens with an exact address, and the rest are return addresses."""
    words, lengths = chains.words, chains.lengths
    is_marker = words >= np.uint64(perf.FIRST_MARKER)
    markers = np.flatnonzero(is_marker)
    in_kernel = np.repeat(words[markers] != np.uint64(perf.USER_MARKER), np.diff(markers, append=len(words)))
    is_return = ~np.append(True, is_marker[:-1])
    address = words - is_return  # inside the call, which may be its function's last instruction
    origin = np.where(is_return, np.int8(Origin.FRAME_POINTER), np.int8(Origin.EXACT))
    origin[np.repeat(chains.is_settled, lengths.astype(np.intp))] = Origin.SETTLED
    first_words = np.append(0, lengths.cumsum())
    starts = first_words - np.searchsorted(markers, first_words)
    return _with_link_registers(starts, address[~is_marker], in_kernel[~is_marker], origin[~is_marker], chains)


def _with_link_registers(starts: Words, address: Addresses, in_kernel: Mask, origin: Words, chains: Chains) -> Stacks:
    """Each goes behind its stack's first frame in the program."""
    if not chains.link_registers.any():
        return Stacks(starts, address, in_kernel, origin)
    in_program = np.append(np.flatnonzero(~in_kernel), len(address))
    first = in_program[np.searchsorted(in_program, starts[:-1])]
    has_link = (first < starts[1:]) & (chains.link_registers != 0)
    places = (first[has_link] + 1).astype(np.intp)
    return Stacks(
        starts + np.append(0, has_link.cumsum()),
        np.insert(address, places, chains.link_registers[has_link] - np.uint64(1)),
        np.insert(in_kernel, places, False),
        np.insert(origin, places, Origin.LINK_REGISTER),
    )


def _mixed(words: Addresses) -> Addresses:
    """So that words which differ only in high bits differ in low ones too."""
    mixed: Addresses = words >> np.uint64(29)
    mixed ^= words
    return mixed


def _hashes(words: Addresses, begin: Words, end: Words) -> Addresses:
    """A polynomial of each run of words, all from one running sum."""
    powers, inverse_powers = _powers(max(len(words).bit_length(), _USUAL_BITS))
    sums = _mixed(words)
    sums *= powers[: len(words)]
    sums.cumsum(out=sums)
    hashes: Addresses = (sums[end - 1] - sums[begin - 1]) * inverse_powers[begin] + (end - begin).astype(np.uint64)
    return hashes


@functools.lru_cache(maxsize=1)
def _powers(bits: int) -> list[Addresses]:
    return [np.full(1 << bits, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 1 << 64))]

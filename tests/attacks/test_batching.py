"""Running searches as coroutines whose model calls are batched together."""

from robustpool.attacks.batching import call_batched, gather_searches, run_searches


def test_searches_share_batches_and_receive_matching_results():
    batch_sizes = []

    def double_numbers(numbers):
        batch_sizes.append(len(numbers))
        return [2 * number for number in numbers]

    def compute_power(exponent):
        value = 1
        for _ in range(exponent):
            (value,) = yield from call_batched(double_numbers, [value])
        return value

    def compute_two_powers(exponent):
        return exponent, (yield from gather_searches([compute_power(exponent), compute_power(1)]))

    expected = {exponent: [2**exponent, 2] for exponent in range(9)}
    assert dict(run_searches(map(compute_two_powers, range(9)), 3)) == expected
    assert sum(batch_sizes) == 45
    assert len(batch_sizes) < 20

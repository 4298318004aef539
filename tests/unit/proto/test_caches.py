from relay_proto.caches import ENTRY_BYTES, SizedCache, cached_by_length

MB = 10**6


def test_the_least_recently_used_values_make_room():
    cache = SizedCache(3 * (MB + ENTRY_BYTES))
    for key in "abc":
        cache.put(key, key.upper(), MB)
    assert cache.get("a") == "A"
    cache.put("d", "D", 2 * MB)
    assert (list(cache), cache.get("b")) == (["a", "d"], None)


def test_a_value_that_is_replaced_or_removed_frees_its_bytes():
    cache = SizedCache(3 * MB)
    cache.put("a", 1, MB)
    for _ in range(5):
        cache.put("b", 2, MB)
        cache.put("c", 3, 0)
        assert cache.pop("c") == 3
    assert list(cache) == ["a", "b"]


def test_the_newest_values_stay_whatever_their_size():
    cache = SizedCache(MB, min_entries=2)
    for key in "abc":
        cache.put(key, key, 10 * MB)
    assert list(cache) == ["b", "c"]


def test_tiny_values_are_bounded_too():
    cache = SizedCache(10 * ENTRY_BYTES)
    for key in range(100):
        cache.put(key, key, 0)
    assert len(list(cache)) == 10


def test_a_cached_function_forgets_long_texts_sooner():
    calls = []

    @cached_by_length(3 * MB)
    def first_letter(text):
        calls.append(text[0])
        return text[0]

    texts = ["a", "a", "b" * 2 * MB, "a", "c" * 2 * MB, "a", "b" * 2 * MB]
    assert "".join(map(first_letter, texts)) == "aabacab"
    assert calls == ["a", "b", "c", "b"]

from relay.connection import borrow_client


async def test_calls_that_overlap_pass_a_client_on_and_the_last_closes_them_all():
    async with borrow_client(remote=False) as long:
        async with borrow_client(remote=False) as first:
            assert first is not long
        async with borrow_client(remote=False) as second:
            assert second is first
        assert not first.is_closed
    assert (long.is_closed, first.is_closed) == (True, True)

"""HTTP through h11 on a bare socket. Hundreds of full clients would take a core to themselves."""

import asyncio
import json

import h11


class Socket:
    """One request at a time, with one token."""

    async def open(self, address, token):
        self._headers = {
            "Host": address.netloc,
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
        }
        self._http = h11.Connection(h11.CLIENT)
        self._reader, self.writer = await asyncio.open_connection(address.hostname, address.port)
        return self

    async def request(self, method, target, body=b"", headers=None):
        headers = self._headers | {"Content-Length": str(len(body))} | (headers or {})
        head = h11.Request(method=method, target=target, headers=list(headers.items()))
        self.writer.write(
            b"".join(map(self._http.send, (head, h11.Data(body), h11.EndOfMessage())))
        )
        answer = b""
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(65536))
            elif isinstance(event, h11.Data):
                answer += event.data
            else:
                assert event.status_code < 300, event
        self._http.start_next_cycle()
        return json.loads(answer)

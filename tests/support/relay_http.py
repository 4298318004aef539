"""A Relay on a real stack, over HTTP."""

from tests.support.planrelay import OWNER, SETUP, A, B, contract


def ok(answer):
    assert answer.is_success, answer.text
    return answer.json()


def code_of(answer):
    assert answer.headers["content-type"] == "application/problem+json", answer.text
    return answer.status_code, answer.json()["code"]


class Hosted:
    """`http` has the owner's token."""

    def __init__(self, http, **fields):
        self.http, self.tokens = http, {}
        self.created = ok(http.post("/v1/relays", json=SETUP | fields))
        self.id = self.created["id"]

    def redeem(self, code, **more):
        nobody = {"Authorization": ""}
        return self.http.post("/v1/invitations/redeem", json={"code": code, **more}, headers=nobody)

    def join(self):
        for seat, invitation in self.created["invitations"].items():
            self.tokens[seat] = ok(self.redeem(invitation["code"]))["token"]
        return self

    def headers(self, who):
        return {} if who == OWNER else {"Authorization": f"Bearer {self.tokens[who]}"}

    def call(self, who, method, route, body=None, **params):
        path = f"/v1/relays/{self.id}/{route}".rstrip("/")
        return self.http.request(method, path, json=body, params=params, headers=self.headers(who))

    def say(self, who, turn, message="A thought.", **fields):
        return self.call(who, "POST", "turns", {"turn": turn, "message": message, **fields})

    def converge(self):
        ok(self.say(A, 1, converged=True))
        ok(self.say(B, 2, converged=True))
        return self

    def agree(self, draft=None):
        hash = ok(self.call(A, "PUT", "contract", draft or contract()))["hash"]
        ok(self.call(B, "POST", "contract/review", {"hash": hash, "accept": True}))
        return self

    @property
    def view(self):
        return ok(self.call(OWNER, "GET", ""))

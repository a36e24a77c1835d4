"""A company's network: people log in, open files, look up domains and send mail, and some are attacked.

The world of Laghaout's Fig. 4a. Habits make partners and times predictable, and attacks break them.
"""

import random
from collections.abc import Callable
from importlib.resources import files
from itertools import count

from graphtide.config.ontology import Ontology
from graphtide.simulate.recording import (
    DAY,
    HOUR,
    MINUTE,
    START,
    Attack,
    Attributes,
    Recording,
    Simulation,
    interaction,
)
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Label

ONTOLOGY = Ontology.load(str(files(__package__) / "cybersecurity.toml"))
TEAMS = ("sales", "legal", "design", "finance", "support", "research")
NAMES = ("ada", "ben", "cleo", "dev", "eli", "fay", "gus", "hana", "ivo", "june")
SESSION_GAP = 4 * MINUTE
ATTACK_SHARE = 0.006  # of sessions
REVIEWED_SHARE = 0.7  # of e-mails get a label, whatever their class


def cybersecurity(seed: int = 0, events: int = 20_000) -> Simulation:
    """All six kinds of graph event, four interactions, labels that come hours late, and planted attacks."""
    network = _Network(random.Random(seed))
    # Labels and long sessions run ahead of the clock, so simulate past the last row that is kept.
    while len(network.recording) < events + 500:
        network.step()
    return network.recording.finish("cybersecurity", seed, events, ONTOLOGY)


class _Network:
    def __init__(self, generator: random.Random) -> None:
        self.random, self.recording, self.now, self.serial = generator, Recording(), START, count(1)
        self.teams = {team: [Entity("user", f"{name}.{team}") for name in NAMES] for team in TEAMS}
        self.team_of = {user: team for team, users in self.teams.items() for user in users}
        self.users = list(self.team_of)
        self.activity = [generator.lognormvariate(0, 0.7) for _ in self.users]
        for user, team in self.team_of.items():
            self._change(Kind.ADD_NODE, user, attributes={"team": team, "admin": generator.random() < 0.1})
        self.hosts = [self._new_host() for _ in range(40)]
        self.domains = [self._new_domain("benign") for _ in range(50)]
        self.malicious = [self._new_domain("malicious") for _ in range(3)]
        self.files = {team: [self._new_file() for _ in range(8)] for team in TEAMS}
        self.sites = {team: generator.sample(self.domains, 10) for team in TEAMS}
        self.contacts = {
            user: [
                each
                for each in generator.sample(self.teams[team], 6) + generator.sample(self.users, 2)
                if each != user
            ]
            for user, team in self.team_of.items()
        }
        self.access: dict[Entity, list[Entity]] = {user: [] for user in self.users}
        for user in self.users * 2:
            self._grant(user)

    def step(self) -> None:
        is_night = not 7 * HOUR < self.now % DAY < 19 * HOUR
        self.now += self.random.expovariate(1 / (SESSION_GAP * (6 if is_night else 1)))
        user = self.random.choices(self.users, self.activity)[0]
        if self.random.random() < ATTACK_SHARE:
            self.random.choice((self._spray_passwords, self._beacon))(user)
        elif self.random.random() < 4 * ATTACK_SHARE:
            self._phish(user)
        elif self.random.random() < 0.3:
            self._administer(user)
        else:
            self._session(user)

    def _favourite(self, options: list[Entity]) -> Entity:
        return self.random.choices(options, [1 / rank**1.5 for rank in range(1, len(options) + 1)])[0]

    def _change(
        self,
        kind: Kind,
        source: Entity,
        target: Entity | None = None,
        attributes: Attributes | None = None,
    ) -> Entity:
        relation, start = "has_access" if target else "", self.now == START
        self.recording.add(GraphEvent(kind, source, target, relation, attributes or {}, start, time=self.now))
        return source

    def _label(self, entity: Entity, target: str, value: str, time: float, share: float) -> None:
        self.recording.classes[entity] = value
        if self.random.random() < share:
            self.recording.add(Label(entity, target, value, time=time + self.random.uniform(1, 6) * HOUR))

    def _new_host(self) -> Entity:
        number = next(self.serial)
        attributes: Attributes = {"system": self.random.choice(("linux", "windows")), "patch": 1.0}
        return self._change(
            Kind.ADD_NODE, Entity("host", f"10.0.{number // 250}.{number % 250}"), None, attributes
        )

    def _new_file(self) -> Entity:
        size = round(self.random.lognormvariate(11, 1))
        return self._change(Kind.ADD_NODE, Entity("file", f"doc-{next(self.serial)}"), None, {"bytes": size})

    def _new_domain(self, reputation: str) -> Entity:
        age = round(self.random.lognormvariate(6 if reputation == "benign" else 4, 1.2))
        domain = Entity("domain", f"site-{next(self.serial)}.example")
        self._label(domain, "reputation", reputation, self.now, share=0.7)
        return self._change(Kind.ADD_NODE, domain, None, {"age_days": age})

    def _grant(self, user: Entity) -> None:
        host = self.random.choice([each for each in self.hosts if each not in self.access[user]])
        self.access[user].append(host)
        self._change(Kind.ADD_EDGE, user, host, {"privilege": "read"})

    def _administer(self, user: Entity) -> None:
        """Changes to the lasting graph. A grant made last is the first to be revoked."""
        hosts, team, draw = self.access[user], self.team_of[user], self.random.random()
        if draw < 0.4 and len(hosts) > self.random.randint(1, 3):
            self._change(Kind.DELETE_EDGE, user, hosts.pop())
        elif draw < 0.4:
            self._grant(user)
        elif draw < 0.55:
            self._change(
                Kind.UPDATE_EDGE, user, hosts[-1], {"privilege": self.random.choice(("read", "write"))}
            )
        elif draw < 0.8:
            self._change(Kind.UPDATE_NODE, hosts[0], None, {"patch": 1 + (self.now - START) // DAY})
        elif draw < 0.92:
            self.files[team].insert(0, self._new_file())
            self.now += MINUTE * self.random.random()
            self._change(Kind.DELETE_NODE, self.files[team].pop())
        else:
            self.sites[team].insert(self.random.randrange(5), self._new_domain("benign"))

    def _session(self, user: Entity) -> None:
        host, team, time = self._favourite(self.access[user]), self.team_of[user], self.now
        self._login(user, host, time, self.random.random() < 0.97)
        actions: tuple[Callable[[], None], ...] = (
            lambda: self._query(host, self._favourite(self.sites[team]), time),
            lambda: self._open(user, host, self._favourite(self.files[team][:-2]), time),
            lambda: self._mail(user, self._colleagues(user), self._favourite(self.sites[team]), time),
        )
        while self.random.random() < 0.8:
            time += self.random.lognormvariate(4, 0.8)
            self.random.choice(actions)()

    def _colleagues(self, user: Entity) -> list[Entity]:
        size = self.random.choice((1, 1, 1, 2, 3, 5))
        return sorted({self._favourite(self.contacts[user]) for _ in range(size)})

    def _login(self, user: Entity, host: Entity, time: float, success: bool, attack: bool = False) -> None:
        self.recording.add(interaction("login", time, {"success": success}, user=user, host=host), attack)

    def _query(self, host: Entity, domain: Entity, time: float, attack: bool = False) -> None:
        self.recording.add(interaction("dns_query", time, {}, host=host, domain=domain), attack)

    def _open(self, user: Entity, host: Entity, file: Entity, time: float) -> None:
        self.recording.add(interaction("open_file", time, {}, user=user, file=file, host=host))

    def _mail(self, user: Entity, to: list[Entity], link: Entity, time: float, attack: bool = False) -> None:
        """A phishing mail looks much like any other. Its link and its recipients give it away."""
        message = Entity("email", f"mail-{next(self.serial)}")
        attributes: Attributes = {
            "bytes": round(self.random.lognormvariate(8, 1)),
            "urgent": self.random.random() < (0.4 if attack else 0.15),
            "language": self.random.choices(("en", "de", "fr"), (8, 1, 1))[0],
            "topics": [round(self.random.gauss(0.4 * attack, 1), 3) for _ in range(4)],
        }
        linked = link if attack or self.random.random() < 0.5 else None
        record = interaction(
            "email", time, attributes, sender=user, recipients=to, link=linked, message=message
        )
        self.recording.add(record, attack)
        self._label(message, "verdict", "phishing" if attack else "benign", time, REVIEWED_SHARE)

    def _burst(self, size: int) -> list[float]:
        return [self.now + 2 * step + self.random.random() for step in range(1, size + 1)]

    def _spray_passwords(self, user: Entity) -> None:
        self.recording.attack = Attack("password spray", self.now)
        for time in self._burst(self.random.randint(8, 20)):
            self._login(user, self.random.choice(self.hosts), time, success=False, attack=True)

    def _beacon(self, user: Entity) -> None:
        self.recording.attack = Attack("beacon", self.now)
        domain = self.random.choice(self.malicious[-3:])
        for time in self._burst(self.random.randint(8, 20)):
            self._query(self.access[user][0], domain, time, attack=True)

    def _phish(self, user: Entity) -> None:
        self.recording.attack = Attack("phishing", self.now)
        if self.random.random() < 0.3:
            self.malicious.append(self._new_domain("malicious"))
        domain, others = (
            self.random.choice(self.malicious[-3:]),
            [each for each in self.users if each != user],
        )
        for time in self._burst(self.random.randint(2, 5)):
            self._mail(user, self.random.sample(others, self.random.randint(1, 4)), domain, time, attack=True)

"""The Redis store."""

from limitgate._config.schema import Settings
from limitgate._config.store_urls import RedisUrl
from limitgate._stores.base import Clock
from limitgate._stores.failover import Failover
from limitgate._stores.redis.client import RedisClient
from limitgate._stores.redis.dialer import Dialer
from limitgate._stores.shm.store import LocalStore


class RedisStore(Failover):
    def __init__(
        self,
        url: str,
        settings: Settings,
        copies: LocalStore,
        tallies: LocalStore,
        clock: Clock | None,
    ) -> None:
        """Without a `clock`, the time is the server's."""
        client = RedisClient(Dialer(RedisUrl.read(url), settings.store_timeout), clock)
        super().__init__(client, settings, copies, tallies)

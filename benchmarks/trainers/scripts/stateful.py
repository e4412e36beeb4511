"""torchdata's StatefulDataLoader, whose workers come from a Hydra configuration."""

from dataclasses import dataclass, field

import hydra
from hydra.core.config_store import ConfigStore
from records import Records, train
from torchdata.stateful_dataloader import StatefulDataLoader


@dataclass
class Data:
    workers: int = 0


@dataclass
class Config:
    data: Data = field(default_factory=Data)


ConfigStore.instance().store(name="config", node=Config)


@hydra.main(config_name="config", version_base=None)
def main(config):
    train(StatefulDataLoader(Records(), 12, shuffle=True, num_workers=config.data.workers))


if __name__ == "__main__":
    main()

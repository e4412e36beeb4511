"""Train ResNet-50 in mixed precision on a folder of pictures. It needs torchvision and a GPU."""

import argparse
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()

    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    pictures = datasets.ImageFolder(options.folder, augment)
    loader = DataLoader(pictures, batch_size=64, shuffle=True, num_workers=options.workers)
    model = models.resnet50(num_classes=len(pictures.classes))
    model.to(options.device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    for epoch in range(1, options.epochs + 1):
        began, losses = time.perf_counter(), []
        for images, labels in loader:
            images = images.to(options.device, non_blocking=True)
            labels = labels.to(options.device, non_blocking=True)
            with torch.autocast(options.device, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.detach())
        mean = torch.stack(losses).mean().item()
        print(f"epoch {epoch}: loss {mean:.3f}, {time.perf_counter() - began:.3f} s", flush=True)


if __name__ == "__main__":
    main()

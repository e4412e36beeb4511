"""The Hugging Face Trainer, with its arguments written in the script."""

from records import Model, Records
from transformers import Trainer, TrainingArguments

if __name__ == "__main__":
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=12,
        save_steps=200,
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(Model(), arguments, train_dataset=Records()).train()

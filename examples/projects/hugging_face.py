"""A project on transformers, before it adopts a sampler. See docs/existing-projects.md."""

import argparse

import datasets
import torch
import transformers

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume")
    transformers.set_seed(0)
    tokens = torch.randint(1, 20, (320, 6))
    train_set = datasets.Dataset.from_dict(
        {"input_ids": tokens, "label": (tokens[:, 0] < 3).long()}
    )
    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=8,
        intermediate_size=8,
        num_attention_heads=1,
        num_hidden_layers=1,
    )
    model = transformers.BertForSequenceClassification(config)
    args = transformers.TrainingArguments(
        "saved", num_train_epochs=3, learning_rate=0.02, save_steps=25, use_cpu=True
    )
    trainer = transformers.Trainer(model, args, train_dataset=train_set)
    trainer.train(resume_from_checkpoint=parser.parse_args().resume)

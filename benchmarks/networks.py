"""Vectors from public pretrained models, which are downloaded from Hugging Face."""

import numpy as np

_SIGLIP = "google/siglip-base-patch16-224"


def _weights(model: str):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    return safe_open(hf_hub_download(model, "model.safetensors"), "np")


def token_table(model: str, tensor: str) -> np.ndarray:
    """Return the embedding of each token, in the vocabulary's order."""
    with _weights(model) as file:
        name = next(name for name in file.keys() if name.endswith(tensor))  # noqa: SIM118
        return file.get_tensor(name).astype(np.float32)


def sentence_embeddings(model: str, texts: list[str]) -> np.ndarray:
    """Return the mean of each text's last hidden states."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    network = AutoModel.from_pretrained(model).eval()
    tokens = AutoTokenizer.from_pretrained(model)(texts, truncation=True)["input_ids"]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), network.config.hidden_size), np.float32)
    for length in np.unique(lengths):  # texts of one length need no padding
        same = np.flatnonzero(lengths == length)
        for rows in np.array_split(same, -(-len(same) // 64)):
            with torch.inference_mode():
                states = network(torch.tensor([tokens[row] for row in rows])).last_hidden_state
            vectors[rows] = states.mean(dim=1).numpy()
    return vectors


def siglip_texts(texts: list[str]) -> np.ndarray:
    """Return SigLIP's embedding of each text."""
    import torch
    from transformers import AutoTokenizer, SiglipTextModel

    network = SiglipTextModel.from_pretrained(_SIGLIP).eval()
    tokenizer = AutoTokenizer.from_pretrained(_SIGLIP)
    tokens = tokenizer(texts, padding="max_length", return_tensors="pt")["input_ids"]
    with torch.inference_mode():
        return np.concatenate([network(batch).pooler_output for batch in tokens.split(32)])


def siglip_images(images: np.ndarray) -> np.ndarray:
    """Return SigLIP's embedding of each colour image of values up to 255, at its own size."""
    import torch
    from transformers import SiglipVisionModel

    network = SiglipVisionModel.from_pretrained(_SIGLIP).eval()
    batches = torch.tensor(images).permute(0, 3, 1, 2).split(128)
    with torch.inference_mode():
        outputs = (network(batch / 127.5 - 1, interpolate_pos_encoding=True) for batch in batches)
        return np.concatenate([output.pooler_output for output in outputs])


def resnet_features(images: np.ndarray) -> np.ndarray:
    """Return the pooled output of ResNet-18's third stage, for grey images of values up to 255."""
    import torch
    from torch.nn import functional

    with _weights("timm/resnet18.a1_in1k") as file:
        weights = {name: torch.tensor(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118

    def layer(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        terms = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{term}"] for term in terms))

    def features(batch):
        x = ((torch.tensor(batch) / 255 - 0.45) / 0.225)[:, None].expand(-1, 3, -1, -1)
        x = functional.max_pool2d(layer(x, "conv1", "bn1").relu(), 3, 2, 1)
        for at in (f"layer{stage}.{block}" for stage in (1, 2, 3) for block in (0, 1)):
            halves = f"{at}.downsample.0.weight" in weights
            y = layer(x, f"{at}.conv1", f"{at}.bn1", 1 + halves).relu()
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if halves else x
            x = (x + layer(y, f"{at}.conv2", f"{at}.bn2")).relu()
        return x.mean(dim=(2, 3)).numpy()

    return np.concatenate([features(part) for part in np.array_split(images, len(images) // 100)])

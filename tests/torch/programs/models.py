"""Small models for what-ifs. A builder returns the model and a function for its loss."""

import torch
import torchvision
import transformers
from torch import nn


def llama(vocabulary=256, width=64, tokens=(4, 96), use_cache=False):
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=vocabulary, num_hidden_layers=6, use_cache=use_cache, **sizes)
    model, batch = transformers.LlamaForCausalLM(config), torch.randint(vocabulary, tokens)
    return model, lambda: model(batch, labels=batch).loss


def gpt2(vocabulary=256, width=64, tokens=(4, 64), use_cache=False):
    sizes = {"n_layer": 6, "n_embd": width, "n_head": 4, "n_positions": 128, "vocab_size": vocabulary}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=use_cache))
    batch = torch.randint(vocabulary, tokens)
    return model, lambda: model(batch, labels=batch).loss


def resnet50():
    class Narrow(torchvision.models.ResNet):
        def _make_layer(self, block, planes, *others, **more):
            return super()._make_layer(block, planes // 8, *others, **more)

    model = Narrow(torchvision.models.resnet.Bottleneck, [3, 4, 6, 3])
    model.fc = nn.Linear(256, 10)
    batch, labels = torch.randn(4, 3, 96, 96), torch.randint(10, (4,))
    return model, lambda: nn.functional.cross_entropy(model(batch), labels)


def stage(inputs, outputs):
    layers = []
    for channels in (inputs, outputs):
        layers += nn.Conv3d(channels, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(stage(*sizes) for sizes in [(1, 4), (4, 8), (8, 16), (16, 8), (8, 4), (4, 4)])
        self.ups = nn.ModuleList(nn.ConvTranspose3d(2 * channels, channels, 2, 2) for channels in (8, 4))
        self.out = nn.Conv3d(4, 2, 1)

    def forward(self, x):
        skips = []
        for block in self.blocks[:2]:
            skips.append(block(x))
            x = nn.functional.max_pool3d(skips[-1], 2)
        x = self.blocks[2](x)
        for up, block in zip(self.ups, self.blocks[3:5], strict=True):
            x = block(torch.cat([up(x), skips.pop()], 1))
        return self.out(self.blocks[5](x))


def unet():
    model, batch, labels = UNet(), torch.randn(2, 1, 16, 24, 24), torch.randint(2, (2, 16, 24, 24))
    return model, lambda: nn.functional.cross_entropy(model(batch), labels)


def mixtral():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=2000, num_hidden_layers=3, num_local_experts=2, **sizes)
    model, batch = transformers.MixtralForCausalLM(config), torch.randint(2000, (4, 64))
    return model, lambda: model(batch, labels=batch).loss


def wrapped_t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": 32}
    inner = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes))
    model, batch = nn.ModuleDict({"inner": inner}), torch.randint(32, (4, 64))
    model.forward = lambda tokens: inner(tokens, labels=tokens).loss
    return model, lambda: model(batch)


def with_lora():
    import peft

    model = peft.get_peft_model(llama(2000)[0], peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]))
    batch = torch.randint(2000, (4, 64))
    return model, lambda: model(batch, labels=batch).loss


def densenet():
    model, batch = torchvision.models.DenseNet(8, (3, 3), 16, num_classes=10), torch.randn(4, 3, 64, 64)
    return model, lambda: model(batch).square().mean()

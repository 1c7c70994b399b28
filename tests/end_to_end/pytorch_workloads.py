"""Programs for a patched PyTorch, which compare the card with the CPU: python THIS NAME...

They run in PyTorch's own environment, with its default arguments unless they say otherwise.
"""

import copy
import gc
import os
import sys
import warnings
from functools import partial

import torch
from torch import nn
from torch.jit._trace import trace
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

COMPILED = False
FAST_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_device=False)


def raises(text, action):
    try:
        action()
        torch.cuda.synchronize()
    except RuntimeError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error said {text!r}")


def train(model, inputs, targets, steps=10):
    """Train copies on the CPU and on the card, and require that the losses agree and fall."""
    histories = []
    for device in ("cpu", "cuda"):
        net, losses = copy.deepcopy(model).to(device), []
        optimiser = torch.optim.AdamW(net.parameters(), lr=0.01)
        forward = torch.compile(net, fullgraph=True) if COMPILED and device == "cuda" else net
        for _ in range(steps):
            optimiser.zero_grad()
            loss = functional.cross_entropy(forward(inputs.to(device)), targets.to(device))
            loss.backward()
            norm = nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            assert norm > 0.1 or losses, "the first step is meant to be clipped"
            optimiser.step()
            losses.append(loss.item())
        histories.append(torch.tensor(losses))
    expected, found = histories
    print(
        f"loss {found[0]:.4f} to {found[-1]:.4f}, at most {(found - expected).abs().max():.1e} off"
    )
    close(found, expected, 1e-3)
    assert found[-1] < 0.9 * found[0]


def older_cudnn_interface():
    """Too little of cuDNN's graph interface is simulated to train with."""
    os.environ["TORCH_CUDNN_V8_API_DISABLED"] = "1"


def with_gradients(action, inputs, device, dtype=torch.float32):
    """The result of `action`, and the gradients of its inputs, as float32."""
    inputs = [each.to(device, dtype).detach().requires_grad_() for each in inputs]
    result = action(*inputs)
    assert result.dtype == dtype
    slope = torch.linspace(-1, 1, result.numel()).sin().view(result.shape)
    gradients = torch.autograd.grad(result, inputs, slope.to(result))
    return [each.float() for each in (result, *gradients)]


def with_compile():
    """The networks that follow are trained under torch.compile."""
    global COMPILED
    COMPILED = True
    if torch.__version__ < "2.7":
        # To time a kernel's variants, these clear 256 MB again and again, for hours when simulated.
        from torch._inductor import config

        config.triton.autotune_pointwise = config.dynamic_scale_rblock = False


def convolutional_network():
    layers = [nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    layers += [nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8), nn.SiLU(), nn.AdaptiveAvgPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 4))
    train(model, torch.randn(8, 3, 12, 12), torch.randint(4, (8,)))


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    model = nn.Sequential(nn.Embedding(20, 16), encoder, nn.Flatten(), nn.Linear(96, 4))
    tokens = torch.randint(20, (4, 6))
    train(model, tokens, torch.arange(4))
    with torch.no_grad():  # Without gradients, the layers take a fused path of their own.
        close(copy.deepcopy(model).eval().cuda()(tokens.cuda()), model.eval()(tokens))


def text_generation():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name),
    )
    prompt = tokenizer("The old graphics card in my computer", return_tensors="pt")
    options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    expected = model.generate(**prompt, **options)
    found = model.cuda().generate(**prompt.to("cuda"), **options)
    print(repr(tokenizer.decode(found[0])))
    assert found.is_cuda and found.tolist() == expected.tolist()


def stepped(device, kind, options, steps=3):
    torch.manual_seed(0)
    weights = [nn.Parameter(torch.randn(size).to(device)) for size in ((3, 5), (4, 2))]
    optimiser = kind(weights, **options)
    for _ in range(steps):
        for weight in weights:
            weight.grad = torch.randn(weight.shape).to(device)
        nn.utils.clip_grad_value_(weights, 1.5)
        optimiser.step()
    return weights


def optimisers():
    names = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop SGD"
    cases = [(name, {}) for name in names.split()]
    cases += [("SGD", {"momentum": 0.9, "foreach": True}), ("AdamW", {"fused": True, "lr": 0.1})]
    cases += [("Adam", {"fused": True, "lr": 0.1, "amsgrad": True, "weight_decay": 0.5})]
    for name, options in cases:
        kind = getattr(torch.optim, name)
        close(stepped("cuda", kind, options), stepped("cpu", kind, options), 1e-5)


def mixed_precision():
    model, inputs = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 1)), torch.randn(4, 8)
    for options in ({}, {"fused": True}):
        results = []
        for device in ("cpu", "cuda"):
            net = copy.deepcopy(model).to(device)
            optimiser = torch.optim.AdamW(net.parameters(), eps=0.1, lr=0.1, **options)
            # The first steps overflow, and must be skipped.
            scaler = torch.amp.GradScaler(device, 2.0**22, backoff_factor=2.0**-5)
            for _ in range(5):
                optimiser.zero_grad()
                with torch.autocast(device, torch.float16):
                    loss = net(inputs.to(device)).float().square().mean()
                scaler.scale(loss).backward()
                scaler.step(optimiser)
                scaler.update()
            results.append((scaler.get_scale(), [*net.parameters()]))
        close(results[1], results[0], 2e-3)
        assert 2.0**5 < results[1][0] < 2.0**22
        assert not torch.equal(results[1][1][0].cpu(), model[0].weight)


def chunked_loss():
    """Equal rows all round the same way, if the sum is kept in float16 as stock does below 7.0."""
    inputs, weight = torch.ones(600, 4), (torch.arange(32.0) / 32).view(8, 4)
    targets, options = torch.zeros(600).long(), nn.LinearCrossEntropyOptions(batch_chunk_size=2)
    results = []
    for device, dtype, chunks in (("cpu", torch.float64, None), ("cuda", torch.float16, options)):
        rows, classes = (each.to(device, dtype).requires_grad_() for each in (inputs, weight))
        loss = functional.linear_cross_entropy(rows, classes, targets.to(device), options=chunks)
        loss.backward()
        results.append([loss.cpu().double(), 600 * rows.grad.cpu().double()])
    close(results[1], results[0], TOLERANCES[torch.float16])


def llama(dtype=torch.float32):
    """`generate()` of a tiny Llama with random weights, whose heads share their keys."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, eos_token_id=None)
    model, prompt = LlamaForCausalLM(config).eval(), torch.randint(96, (1, 9))
    options = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(prompt, do_sample=False, **options)
    found = model.to("cuda", dtype).generate(prompt.cuda(), do_sample=False, **options)
    if dtype == torch.float32:
        close(found.sequences, expected.sequences)
        close(found.logits, expected.logits)
    else:  # Rounding may pick another token, after which the logits are of another text.
        close(found.logits[0], expected.logits[0], 5e-3)


def llama_in_float16():
    llama(torch.float16)


def stable_diffusion(dtype=torch.float32, tolerance=1e-3):
    """A guided step of a tiny Stable Diffusion with random weights, and its decoded picture."""
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel

    unet = UNet2DConditionModel(
        block_out_channels=(16, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
    )
    decoder = AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
    noise, text = torch.randn(1, 4, 8, 8), torch.randn(2, 7, 16)

    @torch.no_grad()
    def picture(device, dtype):
        scheduler, latents = DDIMScheduler(), noise.to(device, dtype)
        scheduler.set_timesteps(4, device)
        time, words = scheduler.timesteps[2], text.to(device, dtype)
        plain, guided = unet.to(device, dtype)(torch.cat([latents] * 2), time, words).sample.chunk(
            2
        )
        latents = scheduler.step(plain + 3 * (guided - plain), time, latents).prev_sample
        return decoder.to(device, dtype).decode(latents).sample.float()

    expected = picture("cpu", torch.float32)
    close(picture("cuda", dtype), expected, tolerance)


def stable_diffusion_in_float16():
    stable_diffusion(torch.float16, 3e-2)


def resnet_training():
    """One step of SGD on a narrow ResNet."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=4)
    model, images = ResNetForImageClassification(config), torch.randn(4, 3, 32, 32)

    def trained(device):
        net = copy.deepcopy(model).to(device)
        optimiser = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
        net(images.to(device), labels=torch.arange(4, device=device)).loss.backward()
        optimiser.step()
        return net.state_dict()

    close(trained("cuda"), trained("cpu"))


def attention():
    """The memory-efficient kernels are demanded, as many programs do, so none falls back."""
    attend = functional.scaled_dot_product_attention
    allowed = torch.rand(2, 1, 19, 70) < 0.7

    def heads(size=16):
        return [torch.randn(2, 2, length, size) for length in (19, 70, 70)]

    cases = [
        (attend, heads()),
        (lambda *x: attend(*x, is_causal=True, scale=0.1), heads(40)),
        (lambda *x: attend(*x, allowed.to(x[0].device)), heads()),
        (attend, [*heads(), torch.randn(19, 70)]),  # A mask that is added, and learnt.
    ]
    for dtype, tolerance in TOLERANCES.items():
        for action, inputs in cases:
            expected = with_gradients(action, [each.to(dtype) for each in inputs], "cpu")
            with sdpa_kernel(FAST_ATTENTION):
                close(with_gradients(action, inputs, "cuda", dtype), expected, tolerance)
    with torch.inference_mode(), sdpa_kernel(FAST_ATTENTION):
        inputs = [torch.randn(1, 1, 5, 160) for _ in range(3)]
        with torch.autocast("cuda", torch.float16):
            close(attend(*(each.cuda() for each in inputs)).float(), attend(*inputs), 5e-3)
        close(attend(*(each.cuda().bfloat16() for each in inputs)).float(), attend(*inputs), 5e-2)


def attention_with_dropout():
    """With a unit matrix for its values, attention gives away which weights it has dropped."""
    inputs = [torch.randn(1, 2, 24, 32), torch.randn(1, 2, 72, 32), torch.randn(1, 2, 72, 72)]

    def attend(*inputs):
        torch.cuda.manual_seed(1)
        with sdpa_kernel(FAST_ATTENTION):
            return functional.scaled_dot_product_attention(*inputs, dropout_p=0.25)

    unit = torch.eye(72).repeat(1, 2, 1, 1)
    kept = attend(*(each.cuda() for each in (*inputs[:2], unit))).cpu() != 0
    close(kept.float().mean().item(), 0.75, 0.02)

    def by_hand(query, key, value):
        return ((query @ key.mT / 32**0.5).softmax(-1) * kept / 0.75) @ value

    for dtype, tolerance in TOLERANCES.items():
        expected = with_gradients(by_hand, [each.to(dtype) for each in inputs], "cpu")
        close(with_gradients(attend, inputs, "cuda", dtype), expected, tolerance)


def attention_memory():
    """Twice the length takes twice the memory, with PyTorch's own choice of kernel."""

    def peak(length, dtype, key_heads):
        inputs = [torch.randn(1, count, length, 8) for count in (2, key_heads, key_heads)]
        options = {"is_causal": True, "enable_gqa": key_heads == 1}
        attend = partial(functional.scaled_dot_product_attention, **options)
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with_gradients(attend, inputs, "cuda", dtype)
        return torch.cuda.max_memory_allocated() - before

    for dtype, key_heads in zip(TOLERANCES, (2, 1, 2), strict=True):
        short, long = (peak(length, dtype, key_heads) for length in (256, 512))
        print(f"{dtype}: {short} bytes, then {long}")
        assert long < 2.1 * short


def cudnn_layers():
    """Layers that go through cuDNN, with their gradients, as they are and traced."""
    torch.backends.cudnn.benchmark = True  # As many programs set it.
    assert torch.backends.cudnn.enabled and torch.backends.cudnn.version() == 91002

    class Recurrent(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x)[0]

    def results(layer, x):
        found = with_gradients(layer, [x], x.device, x.dtype)
        layer(x).square().sum().backward()
        return [*found, *(each.grad for each in layer.parameters()), *layer.buffers()]

    normalised = nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.Tanh())
    for layer, shape in [
        (normalised, (2, 4, 7, 6)),
        (copy.deepcopy(normalised).eval(), (2, 4, 7, 6)),
        (nn.ConvTranspose1d(2, 3, 3, 2), (2, 2, 5)),
        (nn.Conv3d(2, 3, 2, dilation=(1, 2, 1)), (1, 2, 3, 4, 5)),
        (nn.BatchNorm1d(5), (6, 5)),
        (Recurrent(nn.LSTM(4, 6, 2, bidirectional=True)), (5, 2, 4)),
        (Recurrent(nn.GRU(4, 6, bias=False, batch_first=True)), (2, 5, 4)),
    ]:
        x = torch.randn(shape)
        expected = results(copy.deepcopy(layer), x)
        close(results(copy.deepcopy(layer).cuda(), x.cuda()), expected)
        # A trace that is made on the CPU asks for cuDNN in its own words, whatever the switch says.
        with warnings.catch_warnings(action="ignore"):
            place = "cuda" if isinstance(layer, Recurrent) else "cpu"
            traced = trace(copy.deepcopy(layer).to(place), x.to(place)).cuda()
            close(traced(x.cuda()), expected[0])
    image, grid = torch.randn(2, 2, 4, 5), torch.rand(2, 3, 2, 2) * 2.4 - 1.2
    sample = partial(functional.grid_sample, align_corners=True)
    close(*(with_gradients(sample, [image, grid], device) for device in ("cuda", "cpu")))
    inputs = [torch.randn(1, 4, 5, 5).half(), torch.randn(3, 4, 3, 3).half()]
    found = with_gradients(functional.conv2d, inputs, "cuda", torch.float16)
    close(found, with_gradients(functional.conv2d, inputs, "cpu"), 1e-2)


def quantisation():
    """bitsandbytes in 4 bits, against its own code for the CPU."""
    import bitsandbytes
    from bitsandbytes import functional as quantised

    assert bitsandbytes.cextension.lib._lib._name.endswith("_cuda126.so")
    weights = torch.randn(64, 128)
    for kind in ("nf4", "fp4"):
        codes, state = quantised.quantize_4bit(weights, quant_type=kind)
        rounded = quantised.dequantize_4bit(codes, state)
        codes, state = quantised.quantize_4bit(weights.cuda(), quant_type=kind)
        close(quantised.dequantize_4bit(codes, state), rounded)
        for rows in (1, 5):  # One row takes a kernel of its own.
            for dtype, tolerance in ((torch.float32, 1e-3), (torch.float16, 5e-2)):
                x = torch.randn(rows, 128).to(dtype)
                found = bitsandbytes.matmul_4bit(x.cuda(), codes.t(), state)
                close(found.float(), x.float() @ rounded.T, tolerance)


def architectures():
    own = "sm_{}{}".format(*torch.cuda.get_device_capability())
    assert torch.cuda.get_arch_list() == [own, *(f"sm_{n}" for n in (75, 80, 86, 90, 100, 120))]


def random_numbers():
    uniform, normal = (
        torch.rand(20000, device="cuda").cpu(),
        torch.randn(20000, device="cuda").cpu(),
    )
    quantiles = torch.linspace(0.05, 0.95, 19)
    close(uniform.quantile(quantiles), quantiles, 0.02)
    close(normal.quantile(quantiles), torch.special.ndtri(quantiles), 0.05)
    assert torch.randperm(500, device="cuda").sort().values.tolist() == list(range(500))
    close(
        functional.dropout(torch.ones(20000, device="cuda"), 0.3).eq(0).float().mean().item(),
        0.3,
        0.02,
    )


def long_tensors():
    """Sizes at which PyTorch takes CUB's and its own kernels of several blocks."""
    values, keys = torch.randn(40000), torch.randint(300, (40000,))
    for action, data in [
        (lambda x: x.sort(stable=True), values),
        (lambda x: x.sort(stable=True), keys),
        (lambda x: x.topk(50), values),
        (lambda x: x.unique(return_counts=True), keys),
        (lambda x: (x.cumsum(0), (x > 290).nonzero(), x[x < 5], x.bincount()), keys),
        (lambda x: (x.sum(), x.softmax(0) * 1e4, x.median(), x.view(8, -1).var(1)), values),
    ]:
        close(action(data.cuda()), action(data), 1e-3)


def run_time_compilation():
    values = torch.rand(40)
    close(torch.special.erfcx(values.cuda()), torch.special.erfcx(values))
    outer = torch.randn(2, 3, 1), torch.randn(2, 1, 4)  # PyTorch would hand this to Triton.
    close(torch.bmm(*(each.cuda() for each in outer)), torch.bmm(*outer))


def loud_failures():
    """What a card below 7.0 cannot do raises an error, and leaves the card usable."""
    heads = torch.randn(1, 2, 8, 16, device="cuda", dtype=torch.float16)
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
            raises("", lambda: functional.scaled_dot_product_attention(*[heads] * 3))
    aten = torch.ops.aten
    raises("Ampere", lambda: aten._scaled_dot_product_flash_attention(heads, heads, heads))
    eights = torch.zeros(16, 16).to(torch.float8_e4m3fn).cuda()
    one = torch.ones((), device="cuda")
    raises("compute capability", lambda: torch._scaled_mm(eights, eights.t(), one, one))
    nibbles = torch.zeros(8, 64, dtype=torch.uint8, device="cuda")
    # 7.5 has no such kernel either. PyTorch 2.8 does not check the launch, so the next op raises.
    raises("", lambda: torch._convert_weight_to_int4pack(nibbles, 2) + 1)
    if torch.version.cuda >= "13":
        raises("Leave out fused=True", lambda: stepped("cuda", torch.optim.SGD, {"fused": True}))
    assert (one + 1).item() == 2


def vision_ops():
    from torchvision import ops

    corners, scores, image = torch.rand(30, 2) * 8, torch.rand(30), torch.randn(1, 2, 16, 16)
    boxes = torch.cat([corners, corners + 1 + torch.rand(30, 2) * 6], 1)
    close(ops.nms(boxes.cuda(), scores.cuda(), 0.3), ops.nms(boxes, scores, 0.3))
    for pool in (ops.roi_align, ops.roi_pool):
        close(pool(image.cuda(), [boxes.cuda()], 3), pool(image, [boxes], 3))
    arguments = image, torch.randn(1, 18, 14, 14), torch.randn(3, 2, 3, 3)
    close(ops.deform_conv2d(*(each.cuda() for each in arguments)), ops.deform_conv2d(*arguments))


def vision():
    from torchvision import io

    vision_ops()
    picture = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
    file = io.encode_jpeg(picture)
    assert io.encode_jpeg(picture.cuda()).tolist() == file.tolist()
    decoded = io.decode_jpeg(file, device="cuda")
    assert decoded.is_cuda and decoded.tolist() == io.decode_jpeg(file).tolist()


def audio():
    from torchaudio import functional as sound

    filtered = torch.randn(2, 200) / 9, torch.tensor([1, -0.5, 0.2]), torch.tensor([0.3, 0.2, 0.1])
    close(sound.lfilter(*(each.cuda() for each in filtered)), sound.lfilter(*filtered))
    aligned = torch.randn(1, 12, 5).log_softmax(2), torch.tensor([[1, 3, 2]], dtype=torch.int32)
    close(sound.forced_align(*(each.cuda() for each in aligned)), sound.forced_align(*aligned))
    counts = [torch.tensor([count], dtype=torch.int32) for count in (6, 3)]
    scored = torch.randn(1, 6, 4, 5), aligned[1], *counts
    close(sound.rnnt_loss(*(each.cuda() for each in scored)), sound.rnnt_loss(*scored))


def run_named(programs):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.cuda.init()
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        programs[name]()
        print(name, "agrees", flush=True)


if __name__ == "__main__":
    run_named(globals())

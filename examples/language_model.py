"""A language model's last step: train with the fused loss, score in bfloat16, and sample.

The model predicts a word of Python's own reference manual from the three words before it.
"""

import math
import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
import torch

import fastprob as fp
from fastprob.torch import cross_entropy, linear_cross_entropy, record_calls

CONTEXT, WIDTH, STEPS, BATCH = 3, 48, 250, 256

# The help topics quote each other, so repeated paragraphs are dropped before every tenth is held out.
paragraphs = dict.fromkeys(
    tuple(re.findall(r"[a-z]+|[.,]", text.lower()))
    for topic in topics.values()
    for text in topic.split("\n\n")
)
train_words = [word for i, paragraph in enumerate(paragraphs) if i % 10 for word in paragraph]
test_words = [word for paragraph in list(paragraphs)[::10] for word in paragraph]
vocabulary = ["<rare>", *(word for word, count in Counter(train_words).items() if count > 2)]
token_of = {word: token for token, word in enumerate(vocabulary)}
# A row holds a context, and then the token that follows it.
train, test = (
    torch.tensor([token_of.get(word, 0) for word in words]).unfold(0, CONTEXT + 1, 1)
    for words in (train_words, test_words)
)

torch.manual_seed(0)
body = torch.nn.Sequential(
    torch.nn.Embedding(len(vocabulary), WIDTH),
    torch.nn.Flatten(),
    torch.nn.Linear(CONTEXT * WIDTH, WIDTH),
    torch.nn.Tanh(),
)
head = torch.nn.Linear(WIDTH, len(vocabulary))
torch.nn.init.normal_(body[0].weight, std=0.1)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.01)
for step in range(1, STEPS + 1):
    rows = train[torch.randint(len(train), (BATCH,))]
    # The last layer, its loss and its gradients, without ever holding all the logits.
    loss = linear_cross_entropy(body(rows[:, :-1]), head.weight, rows[:, -1], linear_bias=head.bias)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step}: training loss {loss.item():.2f}")

with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16), record_calls() as calls:
    logits = head(body(test[:, :-1]))
    perplexity = math.exp(cross_entropy(logits, test[:, -1]))
frequencies = train[:, -1].bincount() / len(train)
unigram_perplexity = math.exp(-frequencies[test[:, -1]].log().mean())
print(f"Held-out perplexity {perplexity:.0f}, from {logits.dtype} logits on {calls[0].backend}'s kernel")
print(f"Word frequencies alone give {unigram_perplexity:.0f}, on {len(vocabulary)} words")

rng = np.random.default_rng(0)
tokens = [token_of[word] for word in ("if", "the", "object")]
with torch.inference_mode():
    for _ in range(30):
        logits = head(body(torch.tensor([tokens[-CONTEXT:]])))[0]
        logits[token_of["<rare>"]] = -math.inf
        tokens.append(int(fp.sample(logits, temperature=0.8, top_p=0.9, rng=rng)))
print("Sample:", *(vocabulary[token] for token in tokens))

"""The kernels inside a training loop of your own: softmax regression by gradient descent."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastprob as fp

images, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split((images / 16).astype(np.float32), digits, random_state=0)

rng = np.random.default_rng(0)
weights, bias = np.zeros((64, 10), np.float32), np.zeros(10, np.float32)
for epoch in range(1, 31):
    losses = []
    for rows in np.array_split(rng.permutation(len(X)), 20):
        logits = X[rows] @ weights + bias
        # One pass gives the loss, and overwrites the logits with its gradient.
        loss, gradient = fp.cross_entropy_grad(logits, y[rows], label_smoothing=0.01, out=logits)
        weights -= X[rows].T @ gradient
        bias -= gradient.sum(axis=0)
        losses.append(loss)
    if epoch % 10 == 0:
        test_loss = fp.cross_entropy_loss(X_test @ weights + bias, y_test)
        print(f"epoch {epoch}: training loss {np.mean(losses):.3f}, test loss {test_loss:.3f}")

logits = X_test @ weights + bias
probs, guesses = fp.top_k(fp.softmax(logits[0]), 3)
print(f"First test image, a {y_test[0]}: guesses {guesses} with probabilities {probs.round(3)}")

p = fp.Distribution.from_logits(logits, classes=range(10))
print(f"Test accuracy {np.mean(p.mode() == y_test):.1%}, perplexity {fp.metrics.perplexity(y_test, p):.3f}")

"""Neural networks, each a few pure functions trained by minibatches (solvers/minibatch.py).

base.py         what all share: the objective, the seed, and `vmap` over a sweep's candidates
layers.py       dense layers and dropout
mlp.py          multilayer perceptrons; read this first
autoencoder.py  a network that copies its input through a narrow code
cnn.py          a convolutional classifier of images
rnn.py          a recurrent classifier of sequences
word2vec.py     word vectors, which have a training loop of their own

network.py      `Network`, an estimator made of the user's own functions. It is served by:
calling.py      how those functions are called: with tokens, with class numbers, or with state
hyper.py        continuous settings that the user declares
inputs.py       a pytree of arrays as X
parameters.py   which parameters are trained, and which are penalised
"""

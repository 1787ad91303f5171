"""The papers' equations as they are printed: one sample at a time, with no batching or algebraic shortcuts."""

import torch


def softmax(scores):
    return torch.stack(scores).softmax(0) if scores else []


def relevance(unit, a, b):
    return unit.output(unit.hidden(torch.cat([a, b, a - b, a * b])).relu())[0]


def aggregate(layer, h_u, H):
    """GIN, Algorithm 2."""
    W, z = layer.W.weight, layer.z.flatten()
    alpha = softmax([(z @ torch.cat([W @ h_u, W @ h_v])).relu() for h_v in H])
    n_u = sum((a * layer.M(h_v).relu() for a, h_v in zip(alpha, H, strict=True)), torch.zeros_like(h_u))
    return layer.B(torch.cat([h_u, n_u])).relu()


def graph_intention_discovery(network, x, ad, pre_clicks, N):
    """GIN, Algorithm 1."""
    K = network.config.hops
    S = {K: set(pre_clicks)}
    for k in range(K, 0, -1):
        S[k - 1] = set(S[k])
        for u in S[k]:
            S[k - 1] |= set(N(u))
    h = {0: {u: x(u) for u in S[0]}}
    for k in range(1, K + 1):
        h[k] = {v: aggregate(network.diffusion.hops[k - 1], h[k - 1][v], [h[k - 1][u] for u in N(v)]) for v in S[k]}
    a = softmax([relevance(network.attention.relevance, x(ad), h[K][c]) for c in S[K]])
    return sum((a_c * h[K][c] for a_c, c in zip(a, S[K], strict=True)), torch.zeros_like(x(ad)))


def context_interaction(unit, x, context):
    """DCIN, equations 1 to 4, and 5 to 7."""
    if not context:
        return x
    f = torch.stack([relevance(unit.relevance, x, p) for p in context])
    top = f.argsort(descending=True)[: unit.top].tolist()
    f = torch.stack([f_j if j in top else f_j.new_tensor(-torch.inf) for j, f_j in enumerate(f)])
    Q, K, V = x @ unit.W.Q, torch.stack(context) @ unit.W.K, torch.stack(context) @ unit.W.V
    return ((Q @ K.T / len(x) ** 0.5 + f).softmax(0) @ V) @ unit.O + x


def adaptive_interest(unit, x_t, clicks):
    """DCIN, equations 8 to 11."""
    pooled = torch.zeros_like(x_t)
    if clicks:
        xc_a = torch.stack([unit.pair(torch.cat([x_t, click])).relu() for click in clicks])
        Q, K, V = xc_a @ unit.W.Q, xc_a @ unit.W.K, xc_a @ unit.W.V
        pooled = ((Q @ K.T / len(x_t) ** 0.5).softmax(1) @ V).mean(0)
    return unit.output(pooled).relu()


def decision_context_interest(network, x, target, clicks, pages, candidates):
    augmented = [
        context_interaction(network.explicit, x(click), [x(item) for item in page])
        for click, page in zip(clicks, pages, strict=True)
    ]
    refined = context_interaction(network.implicit, x(target), [x(item) for item in candidates])
    return adaptive_interest(network.aiau, refined, augmented)


def click_probability(network, features, position):
    """GIN's Algorithm 3 and DCIN's equation 12: one MLP over everything. Then the position's bias."""
    first = torch.cat([network.from_page.weight, network.from_row.weight], dim=1)
    logit = network.head((first @ torch.cat(features) + network.from_page.bias).relu())[0]
    return (logit + network.position_bias[position]).sigmoid()


def cross_entropy(labels, probabilities):
    """GIN's equation 1 and DCIN's 13."""
    return -sum(y * p.log() + (1 - y) * (1 - p).log() for y, p in zip(labels, probabilities, strict=True)) / len(labels)

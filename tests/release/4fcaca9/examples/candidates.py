import numpy as np

from aliquot import candidates

sampler = candidates.LogUniform(1_000_000, seed=0)
true_ids = np.array([3, 70_000])
drawn = sampler.sample(64, true_ids)  # .ids, .expected, .true_expected

true_logits, sampled_logits = np.zeros(2), np.zeros((2, 64))  # from your model
true_logits, sampled_logits = drawn.correct(true_logits, sampled_logits)
sampled_logits[drawn.accidental_hits()] = -np.inf
loss = np.logaddexp.reduce(np.column_stack([true_logits, sampled_logits]), axis=1) - true_logits
print(drawn.ids[:4], drawn.expected[:4].round(4).tolist())
print(loss.round(2))

seen = [[0, 1, 2], [], [1, 4]]  # or interactions[users], a SciPy CSR matrix
print(candidates.Uniform(6).sample(3, avoid=seen, per_row=True).ids)

from pathlib import Path

Path("words.csv").write_text('the,1061396\n"so, so",12\n\n日本語,7\n', encoding="utf-8")
words = candidates.FixedUnigram.from_file("words.csv", distortion=0.75, num_reserved_ids=1)
assert words.range_max == 4

learned = candidates.LearnedUnigram(10)
learned.update([3] * 10)  # safe while other threads draw; merge() adds another's observations
learned.save("learned.npz")
assert candidates.LearnedUnigram.load("learned.npz").probability(3) == 0.55

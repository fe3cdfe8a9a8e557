# The DeMF paper's VoteNet: sizes that ignore the class, an IoU loss, and candidates spread over the seeds.
model:
  architecture: votenet
  head: {coding: face_distances}

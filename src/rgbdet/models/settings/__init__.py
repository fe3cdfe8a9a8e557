"""A recipe's `model` keys. They decide a model's shape, and are stored with its weights."""

"""Online PCA: a summary that is updated, merged and solved."""

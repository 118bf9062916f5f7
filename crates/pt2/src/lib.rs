//! Reads torch.export archives into pellucid's source graph.

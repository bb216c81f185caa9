"""Networks that return their logits and every stage."""

"""Using a trained model: prediction, export and maps."""

"""The paper's protocol. The epochs, temperature and starting weights, which it leaves open, are ours."""

PAPER = {
    "data.validation": 0.0,
    "data.scaling": "unit",
    "student.weights": "",
    "teacher.weights": "",
    "augment.turns": False,
    "augment.shift": 0.1,
    "loss.temperature": 1.0,
    "loss.teacher_gradient": True,
    "loss.label_smoothing": 0.0,
    "train.epochs": 100,
    "train.learning_rate": 1e-3,
    "train.schedule": "constant",
    "train.weight_decay": 0.0,
}

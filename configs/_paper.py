"""The papers' protocols. What they leave open, such as epochs, temperature and starting weights, is ours."""

SHIFTS_AND_FLIPS = {f"augment.{name}": 0.0 for name in ("zoom", "rotate", "light", "cutmix")}

PAPER = {
    **SHIFTS_AND_FLIPS,
    "method": "msfd",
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
    "train.head_factor": 1.0,
    "train.frozen_stages": 0,
    "train.schedule": "constant",
    "train.weight_decay": 0.0,
}

TWO_STAGE = {
    **SHIFTS_AND_FLIPS,
    "method": "two_stage",
    "student.name": "resnet50",
    "student.weights": "timm/resnet50.a1_in1k",
    "two_stage.views": 2,
}

def reference(x):
    return {"y": 3 * x}

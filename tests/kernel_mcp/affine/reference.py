def reference(x, n):
    return {"y": 3 * x + 1}

import aliquot


class LongWindows:
    @aliquot.hookimpl
    def aliquot_row_samplers(self):
        return {"long": lambda: aliquot.rows.Chunked(window=1000)}


registry = aliquot.Registry(LongWindows())
print(aliquot.sample(10**6, 2000, "long", registry=registry).ranges.tolist())

from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

from aliquot_xgboost._boosting import ubjson


@pytest.mark.parametrize("kind", [str, "i1", "u1", "i2", "i4", "i8"])  # 3.2 cannot save the rest
def test_a_model_that_is_decoded_and_encoded_is_the_same_model(kind):
    codes = np.arange(300) % 9
    frame = pd.DataFrame({"größe": codes * 1.5, "c": pd.Categorical(codes.astype(kind))})
    model = xgb.train({}, xgb.DMatrix(frame, codes % 4, enable_categorical=True), 2)
    stored = ubjson.encode(ubjson.decode(BytesIO(model.save_raw("ubj"))))
    original = xgb.Booster(model_file=model.save_raw("ubj"))
    assert xgb.Booster(model_file=bytearray(stored)).save_raw("ubj") == original.save_raw("ubj")

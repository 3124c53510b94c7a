aliquot tune photos.lance vector
aliquot index photos.lance vector
aliquot evaluate photos.lance vector
aliquot sketch events.parquet
aliquot plugins
aliquot sample events.csv --size 10000 -o some.parquet
aliquot sketch january.parquet -o january.sketch
aliquot sketch january.sketch february.csv -q 0.5 -q 0.99 -o both.sketch
aliquot sample events.parquet --rate 0.01 --sampler recent -o some.parquet
aliquot index photos.lance vector --sampler recent
aliquot tune manual.lance vector --metric cosine --target-recall 0.95 --plot frontier.png
aliquot index manual.lance vector --update
aliquot evaluate manual.lance vector --target-recall 0.95 --plot recall.png

from robustpool.data.download import download_source
from robustpool.runtime.task import command_line
from robustpool.settings.resources import DOWNLOADS

with command_line("download") as (config, wildcards):
    download_source(DOWNLOADS[wildcards["file"]], config.data_dir / wildcards["file"])

from .cohort.selection import varpedis as varpedis
from .comparison import compare as compare
from .errors import InputError as InputError
from .errors import RunError as RunError
from .exporting.command import export as export
from .finished.result import open_run as open_run
from .imaging.decode import read_image as read_image
from .learning_curve import curve as curve
from .pipeline import evaluate as evaluate
from .pipeline import run as run
from .pipeline import score as score
from .prediction.exported import load_preparation as load_preparation
from .prediction.model import load_model as load_model
from .tuning.search import tune as tune

__version__: str

"""Wire structs for the Spark operator's SparkApplication."""

from msgspec import field

from closeknit.apis.core import Affinity, Container, Named, PodTemplate, Volume
from closeknit.apis.meta import Count, Object, Time, Toleration, Wire


class SparkConf(Wire, frozen=True):
    """The keys of `sparkConf` that size pods. The others may hold secrets."""

    driver_cores: str = field(default="", name="spark.driver.cores")
    driver_request: str = field(default="", name="spark.kubernetes.driver.request.cores")
    driver_memory: str = field(default="", name="spark.driver.memory")
    driver_overhead: str = field(default="", name="spark.driver.memoryOverhead")
    driver_factor: str = field(default="", name="spark.driver.memoryOverheadFactor")
    driver_gpus: str = field(default="", name="spark.driver.resource.gpu.amount")
    driver_vendor: str = field(default="", name="spark.driver.resource.gpu.vendor")
    executor_cores: str = field(default="", name="spark.executor.cores")
    executor_request: str = field(default="", name="spark.kubernetes.executor.request.cores")
    executor_memory: str = field(default="", name="spark.executor.memory")
    executor_overhead: str = field(default="", name="spark.executor.memoryOverhead")
    executor_factor: str = field(default="", name="spark.executor.memoryOverheadFactor")
    executor_gpus: str = field(default="", name="spark.executor.resource.gpu.amount")
    executor_vendor: str = field(default="", name="spark.executor.resource.gpu.vendor")
    factor: str = field(default="", name="spark.kubernetes.memoryOverheadFactor")
    python_memory: str = field(default="", name="spark.executor.pyspark.memory")
    off_heap: str = field(default="", name="spark.memory.offHeap.enabled")
    off_heap_size: str = field(default="", name="spark.memory.offHeap.size")
    instances: str = field(default="", name="spark.executor.instances")
    dynamic: str = field(default="", name="spark.dynamicAllocation.enabled")


class SparkGPU(Named, frozen=True):
    """The `gpu` of a driver or an executor."""

    quantity: Count = 0


class SparkRole(Wire, frozen=True):
    """The `driver` or the `executor` of a SparkApplication."""

    template: PodTemplate | None = None
    instances: Count | None = None
    cores: Count | None = None
    core_request: str = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: SparkGPU = SparkGPU()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity | None = None
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volume_mounts: tuple[Named, ...] = ()
    priority_class_name: str = ""
    scheduler_name: str = ""


class DynamicAllocation(Wire, frozen=True):
    """The `dynamicAllocation` of a SparkApplication."""

    enabled: bool = False


class SparkApplicationSpec(Wire, frozen=True):
    """The `spec` of a SparkApplication."""

    driver: SparkRole = SparkRole()
    executor: SparkRole = SparkRole()
    type: str = "Scala"
    mode: str = "cluster"
    suspend: bool = False
    memory_overhead_factor: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    volumes: tuple[Volume, ...] = ()
    spark_conf: SparkConf = SparkConf()
    dynamic_allocation: DynamicAllocation = DynamicAllocation()


class ApplicationState(Wire, frozen=True):
    """The `status.applicationState` of a SparkApplication."""

    state: str = ""


class SparkApplicationStatus(Wire, frozen=True):
    """The `status` of a SparkApplication."""

    application_state: ApplicationState = ApplicationState()
    last_submission_attempt_time: Time | None = None


class SparkApplication(Object, frozen=True, kw_only=True):
    """The Spark operator's SparkApplication."""

    spec: SparkApplicationSpec
    status: SparkApplicationStatus = SparkApplicationStatus()
